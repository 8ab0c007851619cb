//! Lists the bytecodes of a method that access memory, call or loop.
//!
//! HotSpot rewrites bytecodes in place as it runs them. It gives many a faster variant with a number above 202, and it
//! replaces the constant pool index of a field or a method with a number of its own, in the machine's byte order.

use super::memory::u16_at;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// `member` is HotSpot's number for the field or method.
    Field {
        member: u16,
        writes: bool,
    },
    Call {
        member: u16,
    },
    Element {
        kind: ElementKind,
        writes: bool,
    },
    /// `monitorenter` or `monitorexit`.
    Lock,
    /// A branch back to this position.
    Loop(u32),
}

/// In the order of the bytecodes. `Byte` serves booleans too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementKind {
    Int,
    Long,
    Float,
    Double,
    Reference,
    Byte,
    Char,
    Short,
}

impl ElementKind {
    const ALL: [Self; 8] =
        [Self::Int, Self::Long, Self::Float, Self::Double, Self::Reference, Self::Byte, Self::Char, Self::Short];

    pub fn of(type_name: &str) -> Self {
        match type_name {
            "int" => Self::Int,
            "long" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "byte" | "boolean" => Self::Byte,
            "char" => Self::Char,
            "short" => Self::Short,
            _ => Self::Reference,
        }
    }
}

/// Each action with the position of its bytecode. The list ends at the first bytecode that is not known.
pub fn actions(code: &[u8]) -> Vec<(u32, Action)> {
    let positions = std::iter::successors(Some(0), |&at| Some(at + length(code, at)?));
    positions.filter_map(|at| Some((at as u32, action(code, at)?))).collect()
}

fn action(code: &[u8], at: usize) -> Option<Action> {
    let (opcode, operand) = (*code.get(at)?, u16_at(code, at + 1));
    let element = |first: u8, writes| Action::Element { kind: ElementKind::ALL[usize::from(opcode - first)], writes };
    Some(match opcode {
        46..=53 => element(46, false),
        79..=86 => element(79, true),
        178 | 180 | 203..=210 | 234 => Action::Field { member: operand?, writes: false },
        179 | 181 | 211..=219 | 235 => Action::Field { member: operand?, writes: true },
        182..=185 | 227 | 233 => Action::Call { member: operand? },
        194 | 195 => Action::Lock,
        153..=167 | 198 | 199 => {
            let distance = Some(operand?.swap_bytes().cast_signed()).filter(|&distance| distance <= 0)?;
            Action::Loop((at as u32).checked_add_signed(distance.into())?)
        }
        _ => return None,
    })
}

fn length(code: &[u8], at: usize) -> Option<usize> {
    // A switch is padded to a multiple of four, and starts with its default.
    let table = (at + 1).next_multiple_of(4) + 4;
    let number = |at: usize| Some(i64::from(i32::from_be_bytes(*code.get(at..)?.first_chunk()?)));
    let count = |count: i64| usize::try_from(count).ok().filter(|&count| count < code.len());
    Some(match *code.get(at)? {
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 | 224..=226 | 230 | 237 => 2,
        17 | 19 | 20 | 132 | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 3,
        203..=219 | 227 | 231 | 233..=235 => 3,
        197 => 4,
        185 | 186 | 200 | 201 => 5,
        196 if *code.get(at + 1)? == 132 => 6,
        196 => 4,
        170 => table + 8 + 4 * count(number(table + 4)? - number(table)? + 1)? - at,
        171 | 228 | 229 => table + 4 + 8 * count(number(table)?)? - at,
        // 202 is a debugger's breakpoint, which hides the bytecode that it replaced.
        202 | 238.. => return None,
        _ => 1,
    })
}
