// The lookups follow pointers in no order, but the 500 entries stay in the cache.
#include <random>
#include <unordered_map>

int main() {
    std::unordered_map<unsigned, long> counts;
    std::minstd_rand random;
    for (int word = 0; word < 30'000'000; word++) counts[random() % 500 * 7919]++;
    return counts.size() != 500;
}
