//! The filters, tests and limits that a source runs with.

use std::sync::LazyLock;

use minijinja::{Environment, State, UndefinedBehavior, Value};

use crate::{
    arithmetic,
    compare::{self, Comparison, Literal},
    dialect, escape, filters,
    limits::MAX_STEPS,
    rewrite, scope, topic_levels,
};

pub static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_recursion_limit(50);
    environment.set_debug(false);
    environment.set_formatter(escape::format);
    environment.set_unknown_method_callback(filters::call_method);

    environment.add_filter(rewrite::COMPARE, compare::compare);
    environment.add_filter(rewrite::NOT, compare::not);
    environment.add_filter(rewrite::CALCULATE, arithmetic::calculate);
    environment.add_filter(rewrite::NEGATE, arithmetic::negate);
    environment.add_filter(rewrite::SLICEABLE, filters::sliceable);

    environment.add_filter(rewrite::LAST, scope::last);
    environment.add_filter(rewrite::SECRET, scope::secret);
    environment.add_filter(rewrite::LEVELS, topic_levels::keep);

    dialect::add_to(&mut environment);
    environment.add_filter("base64_encode", filters::base64_encode);
    environment.add_filter("string", filters::string);
    environment.add_filter("urlencode", filters::urlencode);
    environment.add_filter("float", filters::float);
    environment.add_filter("int", filters::int);
    environment.add_filter("round", filters::round);
    environment.add_filter("format", filters::format);
    environment.add_filter("abs", filters::abs);
    environment.add_filter("min", filters::min);
    environment.add_filter("max", filters::max);
    environment.add_filter("sort", filters::sort);
    environment.add_filter("sum", filters::sum);

    environment.add_test("number", filters::is_number);
    environment.add_test("odd", filters::is_odd);
    environment.add_test("even", filters::is_even);
    environment.add_test("divisibleby", filters::is_divisible_by);
    // For `select` and its relatives, which name a test at run time.
    for (names, operator) in compare::TESTS {
        let comparison = Comparison {
            operator,
            literal: Literal::Right,
        };
        for &name in names {
            environment.add_test(name, move |state: &State, left: &Value, right: &Value| {
                comparison
                    .holds(state, left, right)
                    .map(|holds| holds == Some(true))
            });
        }
    }
    environment
});

/// Here, to use something missing makes the whole missing.
pub static EXPRESSIONS: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = TEMPLATES.clone();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_test("none", |value: &Value| {
        value.is_none() || value.is_undefined()
    });
    environment
});
