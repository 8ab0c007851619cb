//! Tells the user how to get the names that a report lacks: by a compiler's flag, a debug package, a download, or a
//! runtime's flag.

use crate::program::{Location, Program, Symbolizer};
use crate::symbols::{DebugPackage, Language, Runtime, is_packaged};

/// Returns the advice for an instruction that lacks names, or `None` if nothing would help.
pub fn debug_info_advice(symbolizer: &Symbolizer, code: Location) -> Option<String> {
    if let Some(runtime) = symbolizer.runtime(code) {
        return (!symbolizer.has_jit_map(code)).then(|| runtime_advice(runtime).to_owned());
    }
    let file = symbolizer.mapping(code)?.file;
    let is_java = || symbolizer.language(code) == Ok(Language::Java) || symbolizer.jvms.is_runtime_code(code);
    if symbolizer.has_debug_info(code).ok()? || symbolizer.is_library_code(code) || is_java() {
        return None;
    }
    let build_id = symbolizer.build_id(file).map(hex::encode);
    let package = symbolizer.debug_package(file);
    let remedy = match &package {
        Some(package) => installation(package),
        None if is_packaged(symbolizer.path(file)) => "install its package of debug symbols".to_owned(),
        None => format!("{}, and do not strip it", compiler_setting(symbolizer.language(code).ok())),
    };
    let name = symbolizer.file_name(file);
    let mut advice = format!("{name} has no debug information. To see its fields and source lines, {remedy}.");
    if let Some(build_id) = build_id {
        advice += &format!(" Its build ID is {build_id}");
        advice += match symbolizer.may_download() {
            true => ".",
            false => ". With --debuginfod, percache asks a debuginfod server for the debug file.",
        };
    }
    Some(advice)
}

fn installation(package: &DebugPackage) -> String {
    match package {
        DebugPackage::Deb(name) if name.ends_with("-dbgsym") => {
            format!("run `sudo apt install {name}`, with the distribution's archive of debug symbols enabled")
        }
        DebugPackage::Deb(name) => format!("run `sudo apt install {name}`"),
        DebugPackage::DebOfSource { source, version } => {
            format!("install its -dbgsym package, which was built from the source package {source} {version}")
        }
        DebugPackage::Rpm(name) => format!("run `sudo dnf debuginfo-install {name}`"),
        DebugPackage::Other(name) => format!("install the package {name}"),
    }
}

fn compiler_setting(language: Option<Language>) -> &'static str {
    match language {
        Some(Language::Rust) => {
            "build it with `CARGO_PROFILE_RELEASE_DEBUG=true` (for `cargo bench`, `CARGO_PROFILE_BENCH_DEBUG=true`)"
        }
        Some(Language::Go) => "build it without `-ldflags=-w` or `-s`",
        Some(Language::C | Language::Cpp) => "compile it with `-g`",
        _ => "compile it with `-g`, or for Rust with `CARGO_PROFILE_RELEASE_DEBUG=true`",
    }
}

fn runtime_advice(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Node => "For the names of JavaScript functions, run it with `node --perf-basic-prof`.",
        Runtime::Python => {
            "Python functions are named only in call chains. To see them, run Python 3.12 or later as `python -X \
             perf`, record with `-g`, and open the report with `--tui`."
        }
        Runtime::DotNet => {
            "For the names of .NET methods, run it with `DOTNET_PerfMapEnabled=1` and \
             `DOTNET_EnableWriteXorExecute=0` in its environment."
        }
    }
}
