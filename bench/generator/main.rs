//! Makes the inputs of the benchmarks, with the tests' own builders of machines and recordings.
//!
//! Each kind of input is written into an empty folder. bench/inputs.py is the command that people run.

mod hardware;
mod machines;
mod program;
mod support;
mod timer;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: generator machine NAME FOLDER
       generator hardware KIND SAMPLES LINES FOLDER
       generator timer SAMPLES FOLDER RECORDER...";

/// Picks one of the choices, each as often as its weight says.
fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[(u32, T)]) -> T {
    let mut left = random.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    for &(weight, choice) in choices {
        if left < weight {
            return choice;
        }
        left -= weight;
    }
    unreachable!("the number is less than the sum of the weights")
}

/// A number below `limit`. Low numbers are more likely, as some functions and some data are more popular than others.
fn skewed(random: &mut fastrand::Rng, limit: u64) -> u64 {
    (random.f64().powi(2) * limit as f64) as u64
}

fn generate(arguments: &[&str]) -> Outcome {
    match *arguments {
        ["machine", name, folder] => machines::write(name, Path::new(folder)),
        ["hardware", kind, samples, lines, folder] => {
            hardware::write(kind.parse()?, samples.parse()?, lines.parse()?, Path::new(folder))
        }
        ["timer", samples, folder, percache, ref flags @ ..] => {
            timer::record(samples.parse()?, Path::new(folder), percache, flags)
        }
        _ => Err(USAGE.into()),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match generate(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
