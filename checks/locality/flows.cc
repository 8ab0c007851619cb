// A flow is one line long, but a vector's elements start 16 bytes into a line unless their type is aligned.
#include <cstdint>
#include <vector>

#ifdef FIXED
struct alignas(64) Flow {
#else
struct Flow {
#endif
    std::uint64_t packets;
    std::uint8_t from[24], to[24];
    std::uint64_t bytes;
};

[[gnu::noinline]] static void account(std::vector<Flow> &flows, std::uint64_t hash, long count) {
    while (count--) {
        hash = (hash ^ hash >> 31) * 0x94d049bb133111eb + 1;
        Flow &flow = flows[hash >> 44];
        flow.packets++;
        flow.bytes += hash & 1023;
    }
}

int main() {
    std::vector<Flow> flows(1 << 20);
    account(flows, 1, 20'000'000);
    return flows[0].bytes == 1;
}
