// Prints what the JVM itself says of the fields of many classes, one to a line, and then waits for its input to end.
// A line has the class, `static` or `instance`, the field and its offset. Inherited fields are listed too.
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import jdk.internal.misc.Unsafe;

public class Offsets {
    static class Mixed { byte a; long b; short c; Object d; boolean e; static final long F = 7; static char g; }
    static class Gaps extends Mixed { byte h; int i; double j; java.util.List<String> k; }
    static class Padded { @jdk.internal.vm.annotation.Contended("one") long a; int b; float c; }

    static final String[] PACKAGES = {
        "java.util.: ArrayList ArrayDeque BitSet Calendar GregorianCalendar Date EnumMap HashMap HashMap$Node"
            + " HashMap$TreeNode Hashtable IdentityHashMap LinkedHashMap LinkedList LinkedList$Node Locale Optional"
            + " PriorityQueue Properties Random TreeMap TreeMap$Entry UUID Vector WeakHashMap",
        "java.util.concurrent.: ArrayBlockingQueue CompletableFuture ConcurrentHashMap ConcurrentHashMap$CounterCell"
            + " ConcurrentLinkedQueue ConcurrentSkipListMap ForkJoinPool ForkJoinPool$WorkQueue FutureTask"
            + " LinkedBlockingQueue Phaser ThreadPoolExecutor atomic.AtomicLong atomic.AtomicIntegerArray"
            + " atomic.LongAdder atomic.Striped64$Cell locks.ReentrantLock$NonfairSync locks.StampedLock",
        "java.: lang.String lang.StringBuilder lang.Thread lang.Integer lang.Double lang.Throwable io.File"
            + " io.BufferedReader math.BigInteger math.BigDecimal nio.HeapByteBuffer nio.DirectByteBuffer",
        "Offsets$: Mixed Gaps Padded",
    };

    public static void main(String[] arguments) throws Exception {
        Unsafe unsafe = Unsafe.getUnsafe();
        StringBuilder out = new StringBuilder();
        for (String list : PACKAGES) {
            String[] names = list.split(":? ");
            for (int index = 1; index < names.length; index++) {
                Class<?> type = Class.forName(names[0].concat(names[index]), false, Offsets.class.getClassLoader());
                for (Class<?> owner = type; owner != null; owner = owner.getSuperclass()) {
                    for (Field field : owner.getDeclaredFields()) {
                        boolean isStatic = Modifier.isStatic(field.getModifiers());
                        if (isStatic && owner != type) continue;
                        out.append(type.getName()).append(isStatic ? " static " : " instance ").append(field.getName());
                        out.append(' ').append(isStatic ? unsafe.staticFieldOffset(field) : unsafe.objectFieldOffset(field));
                        out.append('\n');
                    }
                }
            }
        }
        System.out.println(out);
        System.in.read();
    }
}
