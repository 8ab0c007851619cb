// The same on the heap, through a pointer that the worker keeps in memory, and with the store in a function of its own.
#include <mutex>
#include <thread>
#include <vector>

struct
#ifdef PADDED
    alignas(128)
#endif
    Stats {
    long latest = 0;
};

struct alignas(128) Worker {
    std::mutex lock;
    Stats *stats;

    [[gnu::noinline]] void note(long job) {
        std::lock_guard<std::mutex> held(lock);
        stats->latest = job;
    }
};

int main() {
    std::vector<Stats> stats(2);
    std::vector<Worker> workers(2);
    auto work = [&](int me) {
        workers[me].stats = &stats[me];
        for (long job = 0; job < 7'000'000; job++) workers[me].note(job);
    };
    std::thread first(work, 0), second(work, 1);
    first.join();
    second.join();
}
