//! The names of presets and faults, as the command line spells them.

use clap::ValueEnum;

pub fn choice_name(choice: &impl ValueEnum) -> String {
    let value = choice.to_possible_value();
    value
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

pub fn all_names<Choice: ValueEnum>() -> String {
    let names: Vec<String> = Choice::value_variants().iter().map(choice_name).collect();
    names.join(", ")
}

/// `what` is the word for such a choice, to use in the error.
pub fn parse_choice<Choice: ValueEnum>(name: &str, what: &str) -> Result<Choice, String> {
    let ignore_case = true;
    Choice::from_str(name.trim(), ignore_case).map_err(|_| {
        format!(
            "`{name}` is no {what}; choose from {}",
            all_names::<Choice>()
        )
    })
}
