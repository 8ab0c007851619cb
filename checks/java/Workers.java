// False sharing between per-thread objects that were allocated side by side, and that collections move again and again.
// With an argument, the objects are padded.
public class Workers {
    static class Tally {
        volatile int count;

        void add() {
            count++; // access
        }
    }

    static class Padded extends Tally { long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p; }

    static final ThreadLocal<byte[]> GARBAGE = new ThreadLocal<>();

    static void work(Tally[] tallies, int first) {
        for (int i = 0; i < 20_000; i++) tallies[first + (i & 2)].add();
        GARBAGE.set(new byte[200_000]);
    }

    public static void main(String[] arguments) throws Exception {
        Tally[] tallies = new Tally[12];
        for (int i = 0; i < tallies.length; i++) tallies[i] = arguments.length > 0 ? new Padded() : new Tally();
        Pair.run(() -> work(tallies, 4), () -> work(tallies, 5));
    }
}
