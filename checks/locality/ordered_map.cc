// Each lookup in a large std::map follows `left` and `right` through some twenty nodes.
#include <map>
#include <random>
#include <vector>

constexpr unsigned KEYS = 1 << 20;

int main() {
#ifdef FIXED
    std::vector<long> prices(KEYS, 1);
#else
    std::map<unsigned, long> prices;
    for (unsigned key = 0; key < KEYS; key++) prices.emplace_hint(prices.end(), key, 1);
#endif
    std::minstd_rand random;
    long total = 0;
    for (int lookup = 0; lookup < 500'000; lookup++) total += prices.at(random() % KEYS);
    return total == 1;
}
