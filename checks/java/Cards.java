// False sharing in the card table, between threads that store references in objects of their own.
// Its twin is the same program with -XX:+UseCondCardMark. G1 always looks at a card before it marks it.
public class Cards {
    static class Slot { volatile Object value; long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p; }

    static void fill(Slot slot, Object[] values) {
        for (int i = 0; i < 20_000; i++)
            slot.value = values[i & 1]; // access
    }

    public static void main(String[] arguments) throws Exception {
        Object[] values = { "even", "odd" };
        Slot spacer = new Slot(), first = new Slot(), second = new Slot();
        spacer.value = spacer;
        Pair.run(() -> fill(first, values), () -> fill(second, values));
    }
}
