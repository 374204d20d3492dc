// In the shapes of PolyBench.

__global__ void gemm(int rows, int columns, int inner, float alpha, float *a, float *b, float *c) {
  if (Y < rows && X < columns) {
    c[Y * columns + X] *= 0.5f;
    for (int k = 0; k < inner; k++)
      c[Y * columns + X] += alpha * a[Y * inner + k] * b[k * columns + X];
  }
}

__global__ void transposed_product(int n, int m, float *a, float *x) {
  int j = X;
  if (j >= m)
    return;
  float sum = 0;
  for (int i = 0; i != n; ++i)
    sum += a[i * m + j] * x[i];
  x[n + j] = sum;
}

__global__ void convolution_2d(int n, int m, float *a) {
  if (Y > 0 && Y < n - 1 && X > 0 && X < m - 1)
    for (int dy = -1; dy <= 1; dy++)
      for (int dx = -1; dx <= 1; dx++)
        if (dx || dy)
          a[Y * m + X] += a[(Y + dy) * m + X + dx];
}

__global__ void stencil_3d(int n, float *a) {
  if (X == 0 || Y == 0 || Z == 0 || X >= n - 1 || Y >= n - 1 || Z >= n - 1)
    return;
  a[(Z * n + Y) * n + X] += 1;
}

__global__ void covariance(int m, int n, float *data) {
  int first = X;
  if (first < m)
    for (int second = first; second < m; second++) {
      data[first * m + second] = 0;
      for (int i = 0; i < n; i++)
        data[first * m + second] += data[i * m + first];
    }
}

__global__ void lu_update(int n, int k, float *a) {
  if (Y > k && X > k && Y < n && X < n)
    a[Y * n + X] -= a[Y * n + k] * a[k * n + X];
}

__global__ void lower_rank_k(int n, float *c) {
  if (X > Y || Y >= n)
    return;
  for (int k = X; k <= Y; k++)
    for (int l = k; l > X; l--)
      c[k] += c[l];
}

__global__ void column_norm(int n, float *a) {
  if (X == 0) {
    float norm = 0;
    for (int i = 0; i < n; i++)
      norm += a[i] * a[i];
    a[0] = sqrtf(norm);
  }
}

__global__ void wave_source(int nx, int ny, float *e) {
  if (Y < nx && X < ny) {
    if (Y == 0)
      e[X] = 1;
    else
      e[Y * ny + X] -= 0.5f;
  }
}

__global__ void back_substitution(int n, float *x) {
  for (int i = n - 2; i >= X; i -= 2)
    x[i] -= x[i + 1];
}

__global__ void deviation_data(int m, int n, float *data) {
  if (X < m) {
    for (int i = 0; i < n; i++)
      data[X] += data[i * m + X] / n;
    if (data[X] <= 0.005f)
      data[X] = 1;
    data[X + m] = 2;
  }
}

static void linear_algebra() {
  LAUNCH(gemm, (2, 5), (32, 8), 37, 50, 11, 2, F, F, F);
  LAUNCH(gemm, (3, 3), (10, 7), 20, 25, 0, 2, F, F, F);
  LAUNCH(transposed_product, (3), (100), 17, 211, F, F);
  LAUNCH(convolution_2d, (3, 3), (16, 16), 40, 35, F);
  LAUNCH(stencil_3d, (3, 4, 5), (8, 4, 4), 15, F);
  LAUNCH(stencil_3d, (3, 4, 5), (5, 3, 3), 11, F);
  LAUNCH(covariance, (2), (64), 90, 5, F);
  LAUNCH(lu_update, (2, 8), (32, 8), 60, 33, F);
  LAUNCH(lu_update, (2, 8), (32, 8), 60, -1, F);
  LAUNCH(lower_rank_k, (3, 3), (8, 8), 21, F);
  LAUNCH(column_norm, (2), (256), 100, F);
  LAUNCH(wave_source, (2, 4), (32, 8), 30, 50, F);
  LAUNCH(back_substitution, (2), (48), 77, F);
  LAUNCH(deviation_data, (2), (64), 100, 9, F);
}
