//! The values of `--format`. Only `c2c` and `mem` have findings, so only they have the formats for a pull request.

use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Command, ValueEnum};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AlertFormat {
    Sarif,
    Markdown,
    Github,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingsFormat {
    Report(Format),
    Alerts(AlertFormat),
}

/// The format of a command that has no HTML page. `html` is not offered, but it is parsed, to be refused by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlainFormat(pub Format);

impl From<Format> for PlainFormat {
    fn from(format: Format) -> Self {
        Self(format)
    }
}

impl ValueEnum for PlainFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self(Format::Text), Self(Format::Json), Self(Format::Html)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.0.to_possible_value()?.hide(self.0 == Format::Html))
    }
}

/// [`Format`], [`PlainFormat`] or [`FindingsFormat`].
pub trait FormatChoice: ValueEnum + From<Format> + Copy + PartialEq + Send + Sync + 'static {}

impl FormatChoice for Format {}
impl FormatChoice for PlainFormat {}
impl FormatChoice for FindingsFormat {}

impl Default for FindingsFormat {
    fn default() -> Self {
        Format::Text.into()
    }
}

impl From<Format> for FindingsFormat {
    fn from(format: Format) -> Self {
        Self::Report(format)
    }
}

impl ValueEnum for FindingsFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Report(Format::Text),
            Self::Report(Format::Json),
            Self::Report(Format::Html),
            Self::Alerts(AlertFormat::Sarif),
            Self::Alerts(AlertFormat::Markdown),
            Self::Alerts(AlertFormat::Github),
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Report(format) => format.to_possible_value(),
            Self::Alerts(format) => format.to_possible_value(),
        }
    }
}

/// Parses as clap does, but says of a format that other commands have which those are.
#[derive(Clone)]
pub struct FormatParser<F>(pub PhantomData<F>);

impl<F: FormatChoice> TypedValueParser for FormatParser<F> {
    type Value = F;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, word: &OsStr) -> Result<F, clap::Error> {
        EnumValueParser::new().parse_ref(command, flag, word).map_err(|mut error| {
            if let Some(word) = word.to_str().filter(|word| AlertFormat::from_str(word, true).is_ok()) {
                let tip = format!("--format {word} is for the findings of `percache c2c` and `percache mem`");
                error.remove(ContextKind::SuggestedValue);
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(F::value_variants().iter().filter_map(F::to_possible_value)))
    }
}
