#include <vector>

struct Particle {
  double position[3];
  float charge;
  int hits;
};

struct Model {
  std::vector<Particle> particles;
  std::vector<double> history;
};

inline int slot(int row, int column) { return row * 64 + column; }
extern double table[64 * 64];
extern double damping;

double advance(Model &model);
long count(long step);
double weigh(double value);
