//! Compiles program.c, and reads from it the places where samples may land.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::Path;

use object::{Object, ObjectSection};

use crate::support::samples::Program;
use crate::{Outcome, skewed};

/// One `SITE` of program.c.
pub struct Site {
    pub ip: u64,
    /// Its three values as the assembler writes them: a register such as `%rdi`, or a constant.
    pub operands: Vec<String>,
}

pub struct Server {
    pub program: Program,
    /// By the name of their work.
    sites: BTreeMap<String, Vec<Site>>,
}

impl Server {
    /// Each module adds six functions and four types.
    pub fn compile(folder: &Path, modules: u32) -> Outcome<Self> {
        let (common, rest) = include_str!("program.c").split_once("// MODULE").expect("program.c has the mark");
        let (_, module) = rest.split_once('\n').expect("the module follows the mark");
        let copies: String = (0..modules).map(|number| module.replace("_N", &format!("_{number}"))).collect();
        let program = Program::compile_in(folder, &format!("{common}{copies}"), "-O2 -g")
            .ok_or("The recordings need a C compiler on PATH.")?;

        let mut table = object::File::parse(&*program.bytes)?.section_by_name("sites").ok_or("no sites")?.data()?;
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        while let Some((ip, rest)) = table.split_first_chunk() {
            let text = CStr::from_bytes_until_nul(rest)?.to_str()?;
            let (work, operands) = text.split_once(' ').ok_or("a site has no operands")?;
            let operands = operands.split(' ').map(str::to_owned).collect();
            sites.entry(work.to_owned()).or_default().push(Site { ip: u64::from_ne_bytes(*ip), operands });
            table = &rest[text.len() + 1..];
        }
        Ok(Self { program, sites })
    }

    pub fn hottest_site(&self, work: &str) -> &Site {
        &self.sites[work][0]
    }

    /// One of the sites of this work. Those of the first modules are the most likely.
    pub fn site(&self, work: &str, random: &mut fastrand::Rng) -> &Site {
        let sites = &self.sites[work];
        &sites[skewed(random, sites.len() as u64) as usize]
    }
}

/// The addresses of the variables in which program.c plants sharing.
pub struct Variables {
    pub workers: u64,
    pub padded_workers: u64,
    pub server: u64,
    pub session: u64,
}

impl Variables {
    pub fn of(program: &Program) -> Self {
        let [workers, padded_workers, server, session] =
            ["workers", "padded_workers", "server", "session"].map(|name| program.address(name));
        Self { workers, padded_workers, server, session }
    }
}
