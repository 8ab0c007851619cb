// A pass over all particles reads only `charge`, 4 bytes of each 96.
#include <vector>

struct Particle {
    double position[3], velocity[3], force[3];
#ifndef FIXED
    float charge = 1;
#endif
    char label[20];
};

#ifdef FIXED
struct Charged { float charge = 1; };
#else
using Charged = Particle;
#endif

[[gnu::noinline]] static long count_above(const std::vector<Charged> &particles, float limit) {
    long count = 0;
    for (const auto &particle : particles) count += particle.charge > limit;
    return count;
}

int main() {
    std::vector<Charged> particles(600'000);
    long count = 0;
    for (int pass = 0; pass < 200; pass++) count += count_above(particles, pass);
    return count == 1;
}
