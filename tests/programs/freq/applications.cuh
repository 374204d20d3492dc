// In the shapes of Rodinia.

__global__ void heat_pyramid(int steps, int columns, int rows, float *t) {
  int tx = threadIdx.x, ty = threadIdx.y, inner = 16 - 2 * steps;
  int left = inner * blockIdx.x - steps, top = inner * blockIdx.y - steps;
  int x_first = left < 0 ? -left : 0, x_last = left + 15 > columns - 1 ? columns - 1 - left : 15;
  int y_first = top < 0 ? -top : 0, y_last = top + 15 > rows - 1 ? rows - 1 - top : 15;
  bool computed = false;
  for (int i = 0; i < steps; i++) {
    computed = false;
    if (tx > i && tx < 15 - i && ty > i && ty < 15 - i && tx >= x_first && tx <= x_last && ty >= y_first &&
        ty <= y_last) {
      computed = true;
      t[ty * 16 + tx] += 1;
    }
    __syncthreads();
    if (i == steps - 1)
      break;
    if (computed)
      t[tx] = 0;
  }
  if (computed)
    t[ty] = 2;
}

__global__ void wavefront(float *score) {
  __shared__ float tile[17][17];
  int tx = threadIdx.x;
  for (int m = 0; m < 16; m++)
    if (tx <= m)
      tile[m - tx + 1][tx + 1] = tile[m - tx][tx];
  for (int m = 14; m >= 0; m--)
    if (tx <= m)
      score[m] = tile[16 - tx][tx + 16 - m];
}

__global__ void lu_perimeter(float *m) {
  int index = threadIdx.x;
  if (index < 16) {
    for (int i = 1; i < 16; i++)
      for (int j = 0; j < i; j++)
        m[i] -= m[j];
  } else {
    index -= 16;
    for (int i = 0; i < 16; i++) {
      for (int j = 0; j < i && j < index; j++)
        m[index] -= m[j];
      m[i] /= 3;
    }
  }
}

__global__ void eliminate_row(int size, int t, float *a) {
  if (threadIdx.x + blockIdx.x * blockDim.x >= size - 1 - t)
    return;
  if (threadIdx.y + blockIdx.y * blockDim.y >= size - t)
    return;
  a[X] -= a[Y];
  if (Y == 0)
    a[X] *= 2;
}

__global__ void layer_sum(float *w) {
  for (int i = 1; i <= 4; i++) {
    int power = 1 << i;
    if (threadIdx.y % power == 0)
      w[threadIdx.y] += w[threadIdx.y + power / 2];
  }
}

__global__ void diffusion_borders(long count, int rows, float *image) {
  long element = (long)blockIdx.x * 128 + threadIdx.x;
  int row = (element + 1) % rows - 1, column = (element + 1) / rows;
  if ((element + 1) % rows == 0) {
    row = rows - 1;
    column -= 1;
  }
  if (element < count && (row == 0 || column == 3))
    image[element] = 0;
}

struct Box {
  double alpha;
  short side[2];
  unsigned long boxes;
  int *neighbours;
  struct { int particles; } load;
};

__global__ void particle_boxes(Box box, float *force) {
  if (blockIdx.x < box.boxes && box.neighbours) {
    int particle = threadIdx.x;
    while (particle < box.load.particles) {
      for (int j = box.side[0]; j < box.side[1]; j++)
        force[particle] += expf(-box.alpha);
      particle += 32;
    }
  }
}

__global__ void frontier_data(int nodes, int *mask, float *cost) {
  if (X < nodes && mask[X] > 7) {
    for (int edge = mask[X + 1]; edge < mask[X + 2]; edge++)
      cost[edge] += 1;
  }
  if (X % 3 == 0)
    cost[X] = 0;
}

__global__ void nearest_centre_data(int points, int centres, float *f, int *member) {
  if (X >= points)
    return;
  float least = 1e30f;
  int best = -1;
  for (int centre = 0; centre < centres; centre++) {
    float distance = fabsf(f[X] - f[centre]);
    if (distance < least) {
      least = distance;
      best = centre;
    }
    member[X] = centre;
  }
  if (best == 2)
    member[X] = 0;
}

__global__ void first_above_data(int n, float *cdf, int *found) {
  int x = 0;
  for (; x < n; x++)
    if (cdf[x] >= cdf[X])
      break;
  for (int k = 0; k < 3; k++)
    found[X] = x;
  if (x == n)
    found[X] = -1;
}

__global__ void unreached_guard(int checks, float *f) {
  if (checks && f[X] < 0)
    return;
  f[X] = 1;
}

static void applications() {
  LAUNCH(heat_pyramid, (4, 3), (16, 16), 2, 40, 30, F);
  LAUNCH(heat_pyramid, (3, 3), (16, 16), 0, 40, 30, F);
  LAUNCH(wavefront, (5), (16), F);
  LAUNCH(lu_perimeter, (3), (32), F);
  LAUNCH(eliminate_row, (6, 6), (4, 4), 22, 5, F);
  LAUNCH(layer_sum, (1, 4), (16, 16), F);
  LAUNCH(diffusion_borders, (9), (128), 1100, 50, F);
  LAUNCH(particle_boxes, (5), (32), Box{0.5, {-2, 3}, 4, I, {100}}, F);
  LAUNCH(particle_boxes, (5), (32), Box{0.5, {-2, 3}, 4, nullptr, {100}}, F);
  LAUNCH(frontier_data, (3), (64), 150, I, F);
  LAUNCH(nearest_centre_data, (2), (64), 100, 5, F, I);
  LAUNCH(first_above_data, (1), (64), 4, F, I);
  LAUNCH(unreached_guard, (2), (64), 0, F);
}
