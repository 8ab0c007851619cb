//! Tests on a small compiled program and a made-up recording of two processes that loaded it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object::{Object as _, ObjectSegment, ObjectSymbol};
use tempfile::TempDir;

use super::*;
use crate::perfdata::emit::Emitter;
use crate::perfdata::sideband::{MappedFile, Mmap};
use crate::perfdata::{Attr, Medium, Preamble, Sampling, Writer, add_feature, features};
use crate::recording::Recording;
use crate::symbols::{Binary, Search};

const SOURCE: &str = "struct Stats { int hits, misses; };
struct Row { char pad[64]; struct Stats stats; union { long wide; int narrow; } either; } table[4096];
struct Job { long done, total; char flag; };
long unsampled[64];
__asm__(\".pushsection .rodata; .globl label; .type label, %object; label: .quad 1, 2; .popsection\");
static inline void add(struct Job *job, long done) { job->done += done; }
__attribute__((noinline)) void finish(struct Job *job, long done) { add(job, done); job->flag = 1; }
long sum(long *counts, int length) { long all = 0; while (length--) all += counts[length]; return all; }
int main(int count, char **words) { finish((struct Job *)words, 1); return table[count].stats.hits; }
";
const ROW_BYTES: u64 = 80;
const PAGE: u64 = 4096;
/// Each process, and where it loaded the program.
const PROCESSES: [(u32, u64); 2] = [(4_200_001, 0x5500_0000_0000), (4_200_002, 0x5600_0000_0000)];

pub struct Run {
    folder: TempDir,
    /// The program as it was when it ran.
    bytes: Vec<u8>,
}

impl Run {
    pub fn new(flags: &str) -> Self {
        let mut run = Self { folder: TempDir::new().unwrap(), bytes: Vec::new() };
        run.compile(SOURCE, flags);
        run.bytes = fs::read(run.path("program")).unwrap();
        run.record();
        run
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn compile(&self, source: &str, flags: &str) {
        fs::write(self.path("program.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-fpie", "-pie", "-o", "program", "program.c"]).args(flags.split_whitespace());
        assert!(cc.current_dir(&self.folder).status().unwrap().success());
    }

    /// Maps the segments as the kernel does. What lies past the file's pages is anonymous, and runs on as a heap.
    fn record(&self) {
        let (elf, mut records) = (object::File::parse(&*self.bytes).unwrap(), Vec::new());
        let build_id = elf.build_id().unwrap().map(<[u8]>::to_vec);
        let program = MappedFile { path: self.path("program"), build_id, ..MappedFile::default() };
        let mut emitter = Emitter { out: &mut records, sampling: Sampling::default(), time: 0 };
        for (pid, base) in PROCESSES {
            let mut end = base;
            for segment in elf.segments() {
                let ((offset, size), slack) = (segment.file_range(), segment.address() % PAGE);
                let (start, length) = (base + segment.address() - slack, (slack + size).next_multiple_of(PAGE));
                let is_executable = segment.permissions().executable();
                let (file, offset, is_writable) = (program.clone(), offset - slack, segment.permissions().writable());
                emitter.mmap(&Mmap { pid, start, length, offset, is_executable, is_writable, file, ..Mmap::default() });
                end = start + length;
            }
            let file = MappedFile { path: "//anon".into(), ..MappedFile::default() };
            emitter.mmap(&Mmap { pid, start: end, length: 1 << 30, is_writable: true, file, ..Mmap::default() });
        }
        let attrs = vec![Attr { sample_period: 1, sampling: Some(Sampling::default()), ..Attr::default() }];
        let preamble = Preamble { attrs, private: Vec::new(), features: Default::default() };
        let file = File::options().read(true).write(true).create_new(true).open(self.path("perf.data")).unwrap();
        let mut writer = Writer::for_samples(Medium::File(file), preamble).unwrap();
        writer.write(&records).unwrap();
        writer.finish().unwrap();
    }

    pub fn recording(&self) -> Recording {
        let mut recording = Recording::open(File::open(self.path("perf.data")).unwrap(), None).unwrap();
        recording.setting.arch = crate::disasm::Arch::from_name(std::env::consts::ARCH);
        recording
    }

    /// Every byte of a symbol, in one of the two processes.
    pub fn bytes_of(&self, process: usize, symbol: &str) -> impl Iterator<Item = Location> + use<> {
        let ((pid, base), elf) = (PROCESSES[process], object::File::parse(&*self.bytes).unwrap());
        let (symbol, process) = (elf.symbol_by_name(symbol).unwrap(), ProcessId { pid, generation: 0 });
        let start = base + symbol.address();
        (start..start + symbol.size().max(1)).map(move |address| Location { process, address, time: 1 })
    }

    pub fn at(&self, process: usize, symbol: &str, offset: u64) -> Location {
        let start = self.bytes_of(process, symbol).next().unwrap();
        Location { address: start.address + offset, ..start }
    }

    /// The section for samples of the first process: at the start of each instruction of two functions, and on one
    /// byte each of `table`, the heap and a label in read-only data.
    pub fn section(&self, with_code: bool) -> Vec<u8> {
        let recording = self.recording();
        let program = Symbolizer::new(&recording, Search::default());
        let (mut code, mut data) = (Collector::new(&program), Collector::new(&program));
        for at in self.bytes_of(0, "finish").chain(self.bytes_of(0, "sum")) {
            if program.instruction(at).ok().is_none_or(|instruction| instruction.start == at.address) {
                code.add_instruction(at, Role::Sampled);
            }
        }
        data.add_data(self.at(0, "table", 4000 * ROW_BYTES));
        data.add_data(self.at(0, "table", 1 << 29));
        data.add_data(self.at(0, "label", 8));
        code.merge(data).finish(with_code).unwrap()
    }

    fn store(&self, section: &[u8]) {
        let file = File::options().read(true).write(true).open(self.path("perf.data")).unwrap();
        add_feature(&file, features::NAMES, section).unwrap();
    }

    pub fn delete_program(&self) {
        fs::remove_file(self.path("program")).unwrap();
    }

    /// Replaces the program by one with other fields, an hour after the recording.
    fn rebuild(&self) {
        self.compile(&SOURCE.replace("hits", "other"), "-g -Wl,--build-id=none");
        File::open(self.path("program")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    }
}

/// All that can be asked about a location, apart from its code.
pub fn answers(program: &dyn Program, at: Location) -> impl PartialEq + std::fmt::Debug + use<> {
    let fields: Vec<_> = [-64, -8, 0, 4, 8, 16].map(|delta| program.field_near(at, delta, Some(8))).into();
    let of_code = (program.instruction(at), program.operand(at), program.frames(at), program.language(at));
    (program.binary(at), program.has_debug_info(at), program.symbol(at), of_code, program.object(at), fields)
}

fn path_at(program: &Symbolizer, at: Location, size: u8) -> Lookup<String> {
    program.field_at(at, Some(size)).map(|field| field.path.to_string())
}

fn is_decoded() -> bool {
    let is_decoded = crate::disasm::Arch::from_name(std::env::consts::ARCH).is_some();
    if !is_decoded {
        eprintln!("skipped: this machine's instructions are not decoded");
    }
    is_decoded
}

#[test]
fn stored_names_answer_as_the_binary_did_for_every_byte_and_in_every_process() {
    if !is_decoded() {
        return;
    }
    let run = Run::new("-g");
    let code: Vec<Location> = run.bytes_of(1, "finish").chain(run.bytes_of(1, "sum")).collect();
    // The first rows are in the file's last page, and the last in anonymous memory.
    let data: Vec<Location> = run.bytes_of(1, "table").step_by(997).collect();
    let ask = |program: &Symbolizer| {
        let of_code: Vec<_> = code.iter().map(|&at| answers(program, at)).collect();
        let of_data = |&at: &Location| (program.binary(at), program.symbol(at), program.variable(at));
        (of_code, data.iter().map(of_data).collect::<Vec<_>>(), program.code(code[3]).map(|code| code.bytes.to_vec()))
    };
    let recording = run.recording();
    let live = ask(&Symbolizer::new(&recording, Search::default()));
    run.store(&run.section(true));
    run.delete_program();

    let recording = run.recording();
    let program = Symbolizer::new(&recording, Search::default());
    assert_eq!(ask(&program), live);
    assert_eq!(path_at(&program, run.at(1, "table", 7 * ROW_BYTES + 68), 4).unwrap(), "table[7].stats.misses");
    assert_eq!(path_at(&program, run.at(1, "table", 72), 4).unwrap(), "table[0].either.narrow");
    let store = code.iter().find(|&&at| program.operand(at).is_ok_and(|operand| operand.size == 1)).unwrap();
    let near = |delta| program.field_near(*store, delta, None).map(|field| field.path.to_string());
    assert_eq!([near(0), near(-8), near(1)], [Ok("Job.flag".into()), Ok("Job.total".into()), Err(Reason::NoField)]);
    assert!(code.iter().any(|&at| program.frames(at).unwrap()[0].function.as_deref() == Some("add")));
    // The binary is gone, but nothing that was sampled needs it.
    assert_eq!(path_at(&program, run.at(1, "unsampled", 0), 8), Err(Reason::Unusable(Unusable::Missing)));
    assert_eq!(program.notes(), [""; 0]);
}

#[test]
fn code_is_stored_only_on_request() {
    let run = Run::new("-g");
    run.store(&run.section(false));
    run.delete_program();
    let recording = run.recording();
    let (program, finish) = (Symbolizer::new(&recording, Search::default()), run.at(0, "finish", 0));
    assert_eq!(program.code(finish), Err(Reason::Unusable(Unusable::Missing)));
    assert_eq!(program.symbol(finish).unwrap().name, "finish");
}

#[test]
fn data_that_has_only_a_label_keeps_that_name() {
    let run = Run::new("-g");
    run.store(&run.section(false));
    run.delete_program();
    let recording = run.recording();
    assert_eq!(Symbolizer::new(&recording, Search::default()).symbol(run.at(0, "label", 8)).unwrap().name, "label");
}

#[test]
fn a_failed_lookup_gives_its_reason() {
    if !is_decoded() {
        return;
    }
    let (run, bare) = (Run::new("-g"), Run::new(""));
    let (recording, bare_recording) = (run.recording(), bare.recording());
    let program = Symbolizer::new(&recording, Search::default());
    let last = run.bytes_of(0, "finish").last().unwrap();
    let last = Location { address: program.instruction(last).unwrap().start, ..last };
    assert_eq!(
        (program.operand(run.at(0, "finish", 1)).err(), program.object(last).err()),
        (Some(Reason::NotDecoded), Some(Reason::UnknownType))
    );
    assert_eq!(program.variable(run.at(0, "finish", 0)), Err(Reason::NoSymbol));
    assert_eq!(program.variable(run.at(0, "table", 1 << 29)), Err(Reason::NotCovered));
    let program = Symbolizer::new(&bare_recording, Search::default());
    assert_eq!(program.object(bare.at(0, "finish", 0)), Err(Reason::NoDebugInfo));
}

#[test]
fn debug_information_that_turns_up_later_is_used() {
    let run = Run::new("-g -Wl,--build-id");
    fs::copy(run.path("program"), run.path("full")).unwrap();
    assert!(Command::new("strip").arg("--strip-debug").arg(run.path("program")).status().unwrap().success());
    run.store(&run.section(false));
    let recording = run.recording();
    let path = || path_at(&Symbolizer::new(&recording, Search::default()), run.at(0, "table", 64), 4).unwrap();
    run.delete_program();
    assert_eq!(path(), "table+0x40");
    fs::rename(run.path("full"), run.path("program")).unwrap();
    assert_eq!(path(), "table[0].stats.hits");
}

#[test]
fn a_later_build_without_an_id_is_refused_unless_the_user_vouches_for_it() {
    let run = Run::new("-g -Wl,--build-id=none");
    let (recording, hits) = (run.recording(), run.at(0, "table", 64));
    assert_eq!(path_at(&Symbolizer::new(&recording, Search::default()), hits, 4).unwrap(), "table[0].stats.hits");
    run.rebuild();
    let program = Symbolizer::new(&recording, Search::default());
    assert_eq!(path_at(&program, hits, 4), Err(Reason::Unusable(Unusable::ModifiedLater)));
    assert!(matches!(&program.notes()[..], [note] if note.contains("--symfs")), "{:?}", program.notes());
    let program = Symbolizer::new(&recording, Search { symfs: Some("/".into()), ..Search::default() });
    assert_eq!(path_at(&program, hits, 4).unwrap(), "table[0].stats.other");
}

#[test]
fn a_checksum_tells_builds_apart_whatever_their_times() {
    let run = Run::new("-g -Wl,--build-id=none");
    let build = crate::symbols::Build::new(None, Some(crc32fast::hash(&run.bytes)), Some(SystemTime::UNIX_EPOCH));
    let search = Search { symfs: Some("/".into()), ..Search::default() };
    let problem = || Binary::open_build(&search, &run.path("program"), build, &[]).err();
    assert_eq!(problem(), None);
    run.rebuild();
    assert_eq!(problem(), Some(Unusable::OtherContents));
}

#[test]
fn a_binary_that_was_opened_in_time_outlives_its_path() {
    let run = Run::new("-g -Wl,--build-id=none");
    let binary = Binary::from_file(&File::open(run.path("program")).unwrap(), &run.path("program"), PROCESSES[0].0);
    run.delete_program();
    run.rebuild();
    let recording = run.recording();
    let open = OpenBinaries::from_iter([(recording.tasks.files()[0].clone(), Arc::new(binary.unwrap()))]);
    let program = Symbolizer::new(&recording, Search::default()).with_open_binaries(open);
    assert_eq!(path_at(&program, run.at(1, "table", 64), 4).unwrap(), "table[0].stats.hits");
}

#[test]
fn past_the_limit_the_busiest_are_kept_and_the_report_says_so() {
    let run = Run::new("-g");
    let recording = run.recording();
    let program = Symbolizer::new(&recording, Search::default());
    let mut collector = Collector::new(&program);
    (0..3).for_each(|_| collector.add_instruction(run.at(0, "finish", 0), Role::Sampled));
    collector.add_instruction(run.at(0, "sum", 0), Role::Context);
    // Generated code, with more addresses than the collector counts at a time.
    let heap = run.at(0, "table", 1 << 29);
    (0..140_000).for_each(|offset| {
        collector.add_instruction(Location { address: heap.address + offset, ..heap }, Role::Sampled)
    });
    run.store(&collector.finish(false).unwrap());
    run.delete_program();
    let recording = run.recording();
    let program = Symbolizer::new(&recording, Search::default());
    assert_eq!(program.symbol(run.at(0, "finish", 0)).unwrap().name, "finish");
    assert!(program.symbol(run.at(0, "sum", 0)).is_err());
    assert!(matches!(&program.notes()[..], [_, note] if note.contains("busiest")), "{:?}", program.notes());
}
