"""Audio and image signals: Fourier transforms, windows and decoding."""
