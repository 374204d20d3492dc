#include "model.h"

double weigh(double value) { return value / 3; }
