// Three faults of layout, chosen by the argument: scattered fields, a scan of one field, and elements across two lines.
#include <array>
#include <cstdint>
#include <string>
#include <vector>

struct Order {
    long price = 1;
    std::array<char, 72> customer{};
    long quantity = 2;
    std::array<char, 80> address{};
    long state = 3;
    std::array<char, 80> note{};
};

struct Span {
    long first = 1, middle[4]{}, last = 2;
};

constexpr long count = 1 << 19;

[[gnu::noinline]] long visit(const std::vector<Order> &orders) {
    long sum = 0;
    for (uint32_t turn = 0, pick = 1; turn < 15000000; turn++) {
        pick = pick * 1664525 + 1013904223;
        const Order &order = orders[pick >> 13];
        sum += order.price * 3;
        sum += order.quantity ^ order.state;
    }
    return sum;
}

[[gnu::noinline]] long scan(const std::vector<Order> &orders, long limit) {
    long sum = 0;
    for (const Order &order : orders) sum += order.price < limit;
    return sum;
}

[[gnu::noinline]] long span(const std::vector<Span> &spans) {
    long sum = 0;
    for (uint32_t turn = 0, pick = 1; turn < 30000000; turn++) {
        pick = pick * 1664525 + 1013904223;
        sum += spans[pick >> 12].last - spans[pick >> 12].first;
    }
    return sum;
}

int main(int, char **arguments) {
    const std::string mode = arguments[1];
    if (mode == "span") return span(std::vector<Span>(2 * count)) == 0;
    std::vector<Order> orders(count);
    long sum = orders[0].note[0];
    if (mode == "visit") sum += visit(orders);
    for (long limit = 0; mode == "scan" && limit < 150; limit++) sum += scan(orders, limit);
    return sum == 0;
}
