// The two ends of a queue, each with two counts, declared alternately.
#include <atomic>
#include <memory>
#include <thread>

struct Ends {
    std::atomic<long> pushed{1};
    std::atomic<long> popped{1};
    std::atomic<long> full = 0;
    std::atomic<long> empty = 0;
};

int main() {
    auto ends = std::make_unique<Ends>();
    std::thread producer([own = ends.get()] { for (long i = 0; i < 12000000; i++) own->pushed++, own->full++; });
    for (long i = 0; i < 12000000; i++) ends->popped++, ends->empty++;
    producer.join();
    return ends->pushed != 12000001;
}
