"""Predictive speech coding in packets of 10 ms. docs/codec.md is the guide."""

from talkwire_nodes.codec.coding import CONCEALED, CONVERGING, EXACT, Coding
from talkwire_nodes.codec.decoder import Decoder
from talkwire_nodes.codec.encoder import Encoder
from talkwire_nodes.codec.twc import TwcReader, TwcWriter

__all__ = ["CONCEALED", "CONVERGING", "EXACT", "Coding", "Decoder", "Encoder", "TwcReader", "TwcWriter"]
