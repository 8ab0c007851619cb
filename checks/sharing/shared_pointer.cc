// Both threads copy one shared_ptr and read what it points to. make_shared puts the count on the value's line.
#include <memory>
#include <thread>

struct
#ifdef PADDED
    alignas(128)
#endif
    Config {
    volatile long scale = 3, offset = 5;
};

[[gnu::noinline]] long apply(const Config &config, long x) { return x * config.scale ^ config.offset; }

int main() {
    std::shared_ptr<Config> all[4], config;
    for (auto &candidate : all) {
        candidate = std::make_shared<Config>();
        if (!config || reinterpret_cast<unsigned long>(candidate.get()) % 64 == 16) config = candidate;
    }
    auto work = [config] {
        long x = 0;
        for (long i = 0; i < 2'500'000; i++) {
            std::shared_ptr<Config> held = config;
            for (int j = 0; j < 24; j++) x = apply(*held, x);
        }
    };
    std::thread first(work), second(work);
    first.join();
    second.join();
}
