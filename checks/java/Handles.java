// False sharing between two fields that are updated through VarHandles.
// With an argument, each thread has its own object.
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;

public class Handles {
    static class Ring { int capacity; volatile int head, tail; long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p; }

    static final VarHandle HEAD = handle("head"), TAIL = handle("tail");

    static VarHandle handle(String name) {
        try {
            return MethodHandles.lookup().findVarHandle(Ring.class, name, int.class);
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
    }

    static void push(Ring ring) {
        for (int i = 0; i < 20_000; i++)
            HEAD.getAndAdd(ring, 1); // access
    }

    static void pop(Ring ring) {
        for (int i = 0; i < 20_000; i++)
            TAIL.setVolatile(ring, i); // access
    }

    public static void main(String[] arguments) throws Exception {
        Ring first = new Ring(), second = arguments.length > 0 ? new Ring() : first;
        Pair.run(() -> push(first), () -> pop(second));
    }
}
