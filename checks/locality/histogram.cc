// Hashed keys are counted in 64 MiB of `bins`. The twin sorts its accesses by making the keys rise.
#include <cstdint>
#include <vector>

constexpr std::uint64_t BINS = 1 << 24, KEYS = 30'000'000;

[[gnu::noinline]] static void count_all(std::vector<std::uint32_t> &bins) {
    std::uint64_t key = 88172645463325252;
    for (std::uint64_t number = 0; number < KEYS; number++) {
        key ^= key << 13, key ^= key >> 7, key ^= key << 17;
#ifdef FIXED
        bins[(number + key % 4) % BINS]++;
#else
        bins[key % BINS]++;
#endif
    }
}

int main() {
    std::vector<std::uint32_t> bins(BINS);
    count_all(bins);
    return bins[1] == KEYS;
}
