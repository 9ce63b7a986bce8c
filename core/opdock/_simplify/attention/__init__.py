"""Spelled-out Attention: `MatMul(Softmax(masked(MatMul(Q, Kᵀ) * scale)), V)`."""
