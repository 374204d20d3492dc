#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

[[gnu::noinline]] static int checked(int value) {
  if (value == 4321) throw std::range_error("too large");
  return value;
}

// Small enough to be inlined into the `try` below. The last invocation leaves by its clean-up.
static int with_cleanup(int first) {
  std::vector<int> seen;
  for (int i = first; i < first + 100; i++) // REGION any 44
    seen.push_back(checked(i));
  return seen.back();
}

static int with_catch(int first) { // REGION verified 3
  int sum = 0;
  for (int i = first; i < first + 50; i++) { // REGION refused typed `catch`
    try {
      sum += checked(i);
    } catch (const std::range_error &error) {
      sum -= std::string(error.what()).size();
    }
  }
  return sum;
}

static size_t with_strings(int count) {
  std::string all;
  for (int i = 0; i < count; i++) { // REGION verified 3
    std::string word(20 + i % 9, 'a' + i % 26);
    all += word;
  }
  return all.size();
}

int main() {
  long sum = 0;
  try {
    for (int first = 0;; first += 100) sum += with_cleanup(first);
  } catch (const std::logic_error &) {
    std::puts("the wrong handler");
  } catch (const std::range_error &) {
    std::puts("the right handler");
  }
  for (int call = 0; call < 3; call++) sum += with_catch(4300 + call) + with_strings(200);
  std::printf("%ld\n", sum);
}
