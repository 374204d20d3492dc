// Steps a model through time with three kinds of Eigen's code: dense products, array expressions and a sparse solver.
#include <Eigen/Dense>
#include <Eigen/Sparse>
#include <cstdio>
#include <vector>

using namespace Eigen;
using Operator = SparseMatrix<double>;

static const int SIDE = 64;
static const int STEPS = 1500;

static Operator heat_operator() {
  std::vector<Triplet<double>> entries;
  for (int cell = 0; cell < SIDE * SIDE; cell++) {
    entries.emplace_back(cell, cell, 4.5);
    for (int neighbour : {cell - SIDE, cell - 1, cell + 1, cell + SIDE})
      if (neighbour >= 0 && neighbour < SIDE * SIDE)
        entries.emplace_back(cell, neighbour, -1);
  }
  Operator matrix(SIDE * SIDE, SIDE * SIDE);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

static void step(const Operator &heat, const MatrixXd &mixing, MatrixXd &field) {
  field = mixing * field * mixing.transpose();
  for (int reaction = 0; reaction < 20; reaction++)
    field = (field.array() + 0.01 * field.array() * (1 - field.array().square())).matrix();

  ConjugateGradient<Operator, Lower | Upper> solver(heat);
  solver.setMaxIterations(12);
  Map<VectorXd> cells(field.data(), field.size());
  VectorXd solution = solver.solve(0.5 * cells);
  cells = solution;
}

int main() {
  Operator heat = heat_operator();
  MatrixXd mixing = 0.99 * MatrixXd::Identity(SIDE, SIDE) + MatrixXd::Constant(SIDE, SIDE, 0.01 / SIDE);
  MatrixXd field = MatrixXd::NullaryExpr(SIDE, SIDE, [](Index row, Index column) { return (row * 7 + column) % 11 / 11.0; });
  for (int time = 0; time < STEPS; time++)
    step(heat, mixing, field);
  std::printf("%.6f\n", field.sum());
}
