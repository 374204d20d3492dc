#include "model.h"

double weigh(double value) { return value / 3; }

__attribute__((weak)) int hook() { return 1; }
