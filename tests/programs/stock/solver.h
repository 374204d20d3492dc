enum { CELLS = 8192 };

struct grid {
  double cell[CELLS];
  const char *state;
  double (*weigh)(double);
};

// This comes back in two kinds of register, and with padding.
struct extent {
  double largest;
  char place;
};

struct extent relax(struct grid *grid, int step, long a, long b, long c, long d, long on_stack, long also_on_stack);
long count_often(const struct grid *grid);
