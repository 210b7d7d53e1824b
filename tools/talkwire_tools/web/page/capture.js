// Runs on the audio thread, and hands the page 16-bit blocks of 40 ms.

registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(0.04 * sampleRate));
  filled = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.block[this.filled++] = Math.max(-32768, Math.min(32767, Math.round(32768 * sample)));
      if (this.filled === this.block.length) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
});
