// Every kernel on seeded random geometries, against plain loops in double precision. It needs no
// Python, so it runs under sanitizers and emulators. Arguments: the instruction set that it was
// built for, how many cases, and the first seed.

#include "case.h"

extern "C" const char* jaxpool_instruction_sets();

int main(int count, char** arguments) {
  constexpr int kSkipped = 77;
  if (count < 2 || !std::strstr(jaxpool_instruction_sets(), arguments[1])) return kSkipped;
  const int cases = count > 2 ? std::atoi(arguments[2]) : 150;
  const int first = count > 3 ? std::atoi(arguments[3]) : 0;
  for (int seed = first; seed < first + cases; ++seed) {
    Case random_case(seed);
    random_case.check_pooling();
    random_case.check_convolution(kSmallGroups, "small groups");
    random_case.check_convolution(kFilter, "filter");
    random_case.check_convolution(kDirect, "direct");
    random_case.check_convolution(kScattering, "scattering");
    random_case.check_convolution(kPointwise, "pointwise");
    random_case.check_convolution(kWinograd, "Winograd");
    random_case.check_convolution(kStreaming, "streaming");
    random_case.check_pair();
    random_case.check_transpose();
    random_case.check_resize();
    random_case.check_boxes();
    random_case.check_grid();
    random_case.check_pass();
    random_case.check_moments();
  }
  std::printf("%d cases agree\n", cases);
}
