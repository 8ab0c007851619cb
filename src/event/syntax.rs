//! Parses the text of `-e` into events, their terms and modifiers, and groups. It does not check that they exist.

use winnow::ascii::multispace0;
use winnow::combinator::{alt, cut_err, delimited, eof, fail, opt, peek, preceded, separated, terminated};
use winnow::error::{ContextError, ErrMode, StrContext};
use winnow::prelude::*;
use winnow::token::{one_of, take_till, take_while};

use super::modifiers::Modifiers;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSpec {
    /// An event outside braces forms a group of one. Each event has the group's modifiers added to its own.
    pub events: Vec<EventSpec>,
    pub weak: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    /// As typed, with its own modifiers.
    pub text: String,
    pub head: Head,
    /// What stands between the slashes, if there are any.
    pub terms: Option<Vec<Term>>,
    pub modifiers: Modifiers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    /// An event, a raw code or, before slashes, a PMU.
    Name(String),
    Tracepoint {
        system: String,
        name: String,
    },
    Numeric {
        type_id: u32,
        config: u64,
    },
    Breakpoint {
        address: u64,
        length: Option<u64>,
        access: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the event list: expected {expected}\n  {text}\n  {:column$}^", "")]
pub struct SyntaxError {
    text: String,
    column: usize,
    expected: &'static str,
}

impl SyntaxError {
    fn new(error: &winnow::error::ParseError<&str, ContextError>) -> Self {
        const CONTEXT: usize = 40;
        let label = error.inner().context().find_map(|context| match context {
            StrContext::Label(label) => Some(*label),
            _ => None,
        });
        let before = error.input()[..error.offset()].chars().count();
        let skipped = before.saturating_sub(CONTEXT);
        let text = error.input().chars().skip(skipped).take(2 * CONTEXT).collect();
        Self { text, column: before - skipped, expected: label.unwrap_or("an event") }
    }
}

pub fn parse_events(text: &str) -> Result<Vec<GroupSpec>, SyntaxError> {
    terminated(separated(1.., spaced(group_or_event), ','), expect("a comma, or the end of the list", eof))
        .parse(text)
        .map_err(|error| SyntaxError::new(&error))
}

/// Reads the terms of a sysfs alias or a table row.
pub fn parse_terms(text: &str) -> Result<Vec<Term>, SyntaxError> {
    terms.parse(text).map_err(|error| SyntaxError::new(&error))
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let (digits, radix) = hex.map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

trait Rule<'a, Output>: Parser<&'a str, Output, ErrMode<ContextError>> {}
impl<'a, Output, P: Parser<&'a str, Output, ErrMode<ContextError>>> Rule<'a, Output> for P {}

fn expect<'a, Output>(what: &'static str, rule: impl Rule<'a, Output>) -> impl Rule<'a, Output> {
    cut_err(rule).context(StrContext::Label(what))
}

fn spaced<'a, Output>(rule: impl Rule<'a, Output>) -> impl Rule<'a, Output> {
    delimited(multispace0, rule, multispace0)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_*?.[]!-".contains(c)
}

fn name<'a>(input: &mut &'a str) -> ModalResult<&'a str> {
    take_while(1.., is_name_char).parse_next(input)
}

fn number(input: &mut &str) -> ModalResult<u64> {
    name.verify_map(parse_number).parse_next(input)
}

fn modifiers(input: &mut &str) -> ModalResult<Modifiers> {
    name.verify_map(Modifiers::parse).parse_next(input)
}

fn trailing_modifiers(input: &mut &str) -> ModalResult<Modifiers> {
    const EXPECTED: &str = "modifiers out of ukhGHIpPDeWX, each once (p up to three times)";
    let present = opt(alt((':', peek(one_of(is_name_char))))).parse_next(input)?.is_some();
    if present { expect(EXPECTED, modifiers).parse_next(input) } else { Ok(Modifiers::default()) }
}

fn group_or_event(input: &mut &str) -> ModalResult<GroupSpec> {
    // A group may have a name, which nothing shows.
    if opt((opt(name), '{')).parse_next(input)?.is_none() {
        return Ok(GroupSpec { events: vec![event.parse_next(input)?], weak: false });
    }
    let mut events: Vec<EventSpec> = separated(1.., spaced(event), ',').parse_next(input)?;
    expect("a comma, or '}' to end the group", '}').parse_next(input)?;
    let shared = trailing_modifiers.parse_next(input)?;
    for event in &mut events {
        event.modifiers = event.modifiers.with(shared);
    }
    Ok(GroupSpec { events, weak: shared.has('W') })
}

fn event(input: &mut &str) -> ModalResult<EventSpec> {
    let slashed = delimited('/', terms, expect("a comma, or '/' to end the terms", '/'));
    let head = expect("an event name", alt((breakpoint, numeric, named)));
    let ((head, terms, modifiers), text) = (head, opt(slashed), trailing_modifiers).with_taken().parse_next(input)?;
    if modifiers.has('W') {
        return expect("W after a group's braces, as in {a,b}:W, not on one event", fail).parse_next(input);
    }
    Ok(EventSpec { text: text.to_owned(), head, terms, modifiers })
}

fn breakpoint(input: &mut &str) -> ModalResult<Head> {
    let address = preceded("mem:", expect("an address, as in mem:0x1000/8:w", number)).parse_next(input)?;
    let length = opt(preceded('/', number)).parse_next(input)?;
    let access = opt(preceded(':', take_while(1..=3, ['r', 'w', 'x']))).parse_next(input)?;
    Ok(Head::Breakpoint { address, length, access: access.unwrap_or("rw").to_owned() })
}

fn numeric(input: &mut &str) -> ModalResult<Head> {
    let (type_id, _, config) = (number.try_map(u32::try_from), ':', number).parse_next(input)?;
    Ok(Head::Numeric { type_id, config })
}

fn named(input: &mut &str) -> ModalResult<Head> {
    let first = name.parse_next(input)?.to_owned();
    let second = opt(preceded(':', name.verify(|text: &str| !Modifiers::uses_only_letters(text)))).parse_next(input)?;
    Ok(match second {
        Some(name) => Head::Tracepoint { system: first, name: name.to_owned() },
        None => Head::Name(first),
    })
}

fn terms(input: &mut &str) -> ModalResult<Vec<Term>> {
    let word = || take_while(1.., |c| is_name_char(c) || ":@".contains(c));
    let quoted = delimited('\'', take_till(0.., '\''), expect("a closing quote", '\''));
    let value = preceded(spaced('='), expect("a value", alt((quoted, word()))));
    let term = (word(), opt(value))
        .map(|(name, value): (&str, Option<&str>)| Term { name: name.to_owned(), value: value.map(str::to_owned) });
    separated(0.., spaced(term), ',').parse_next(input)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn only(text: &str) -> EventSpec {
        parse_events(text).unwrap().remove(0).events.remove(0)
    }

    #[test]
    fn a_colon_starts_modifiers_or_a_tracepoint() {
        assert_eq!(only("cycles:uk").head, Head::Name("cycles".into()));
        let tracepoint = only("sched:sched_switch:k");
        assert_eq!(tracepoint.head, Head::Tracepoint { system: "sched".into(), name: "sched_switch".into() });
        assert!(tracepoint.modifiers.has('k'));
        assert_eq!(only("4:0x76").head, Head::Numeric { type_id: 4, config: 0x76 });
    }

    #[test]
    fn a_breakpoint_slash_is_a_length_or_terms() {
        let full = only("mem:0x1000/8:w/name=watch/u");
        assert_eq!(full.head, Head::Breakpoint { address: 0x1000, length: Some(8), access: "w".into() });
        assert!(full.modifiers.has('u'));
        assert_eq!(only("mem:16/name=a/").terms.unwrap().len(), 1);
    }

    #[test]
    fn quoted_names_keep_their_commas() {
        let terms = only("cpu/event=1, name='a,b=c/d'/").terms.unwrap();
        assert_eq!(terms[1].value.as_deref(), Some("a,b=c/d"));
    }

    #[test]
    fn members_add_the_modifiers_of_their_group() {
        let groups = parse_events(" pair{a:k, b}:uW , c").unwrap();
        assert_eq!((groups.len(), groups[0].weak, groups[0].events[0].text.as_str()), (2, true, "a:k"));
        assert!(groups[0].events[0].modifiers.has('u') && groups[0].events[0].modifiers.has('k'));
    }

    #[test]
    fn errors_point_at_the_fault() {
        for (text, column, expected) in [
            ("a,,b", 2, "an event name"),
            ("cpu/event=1", 11, "'/' to end"),
            ("{a,b", 4, "'}' to end"),
            ("{a,{b}}", 3, "an event name"),
            ("a:uu", 2, "each once"),
            ("cpu/a=/", 6, "a value"),
            ("a b", 2, "a comma"),
        ] {
            let error = parse_events(text).unwrap_err();
            assert!(error.column == column && error.expected.contains(expected), "{text}: {error:?}");
        }
    }

    const EVENT: &str = "(cs|a\\.b|r1a|sys:call|mem:0x10/4:w|p/[a-c]{1,2}(=0x[0-9a-f]{1,3})?/)(:[uk])?";

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn lists_keep_each_event_as_typed(groups in prop::collection::vec(prop::collection::vec(EVENT, 1..4), 1..4)) {
            let text: Vec<String> = groups.iter().map(|events| format!("{{{}}}", events.join(","))).collect();
            let texts = |group: GroupSpec| group.events.into_iter().map(|event| event.text).collect::<Vec<_>>();
            prop_assert_eq!(parse_events(&text.join(",")).unwrap().into_iter().map(texts).collect::<Vec<_>>(), groups);
        }

        #[test]
        fn any_text_parses_or_points_inside_itself(text in "[a-c0-9{}/:,=' uWémx]{0,120}") {
            if let Err(error) = parse_events(&text) {
                prop_assert!(error.column <= error.text.chars().count());
            }
        }
    }
}
