"""The codec of Faundez-Zanuy (2003): backward-adaptive ADPCM with RBF predictors."""
