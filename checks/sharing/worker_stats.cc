// False sharing between the per-thread entries of a vector.
#include <cstdint>
#include <thread>
#include <vector>

#ifdef PADDED
#define APART alignas(128)
#else
#define APART
#endif

struct APART Stats {
    uint32_t short_words = 0;
    uint32_t long_words = 0;
};

[[gnu::noinline]] static void classify(Stats &stats, uint64_t length) {
    (length < 6 ? stats.short_words : stats.long_words)++;
}

int main() {
    // Of three neighbours, two are on one line wherever the vector starts.
    std::vector<Stats> stats(3);
    const size_t first = reinterpret_cast<uintptr_t>(&stats[1]) % 64 == 0;
    std::vector<std::thread> workers;
    for (size_t id = first; id < first + 2; id++)
        workers.emplace_back([&stats, id] {
            for (uint64_t word = 0; word < 100'000'000; word++)
                classify(stats[id], word & 7);
        });
    for (auto &worker : workers)
        worker.join();
    return stats[1].short_words == 0;
}
