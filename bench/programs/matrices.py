"""Multiplies matrices and solves systems with NumPy, which hands both to OpenBLAS."""

import numpy as np

SIZE: int = 400

matrix = np.random.default_rng(1).random((SIZE, SIZE))
for _ in range(200):
    matrix = np.linalg.solve(matrix @ matrix + SIZE * np.eye(SIZE), matrix) + 0.5
print(matrix.sum())
