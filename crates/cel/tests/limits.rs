//! No expression hangs, exhausts memory or overflows the stack.

use serde_json::json;
use setpoint_cel::{Bindings, Budget, Environment, EvalError, Form, MAX_COST, Shape, Value, environments};

/// The value as text, or why there is none. `self` is a string of 100,000 letters.
fn run(source: &str) -> String {
    let text = json!("a".repeat(100_000));
    let shape = Shape::new(Form::Dyn);
    let program = match environments::device_selector().stored().with("self", &shape).compile(source) {
        Ok(program) => program,
        Err(error) => return error.message,
    };
    program.estimated_cost(&shape);
    let outcome = program.evaluate(&mut Bindings::default().with("self", Value::from(&text)), &mut Budget::default());
    outcome.map_or_else(|error| error.to_string(), |value| format!("{value:?}"))
}

fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

#[test]
fn depth_and_length_have_limits() {
    let forms = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("1+", ""),
        ("true?1:", ""),
        ("", ".x"),
        ("[1].map(x,", ")"),
    ];
    for (open, close) in forms {
        assert_eq!(run(&nest(open, "1", close, 5000)), "an expression nests at most 100 deep", "{open}{close}");
        assert!(!run(&nest(open, "1", close, 97)).contains("at most"), "{open}{close}");
    }
    assert_eq!(run(&nest("true&&", "true", "", 10_000)), "Bool(true)");
    assert_eq!(run(&nest("!", "true", "", 50_000)), "Bool(true)");
    assert_eq!(run(&nest(" ", "1", "", 100_000)), "an expression has at most 100000 characters");
}

#[test]
fn types_and_values_cannot_grow_without_end() {
    assert_eq!(run(&nest("", "[1]", ".map(x, {x: x})", 60)), "the type of this expression is too complex");
    assert_eq!(run(&nest("", "[1]", ".map(x, dyn([[[[x]]]]))", 60)), "a value nests at most 100 deep");
}

#[test]
fn work_that_upstream_does_not_price_is_limited_too() {
    let doubled = nest("", "[1]", ".map(x, dyn([x, x]))", 60);
    for source in [
        "self.replace('a', self)",
        "self.split('').join(self)",
        "lists.range(9223372036854775807)",
        "lists.range(9000).all(x, ![self].exists(y, '%s'.format([y]) == ''))",
        &nest("", "[[1]]", ".map(x, x + x)", 60),
        &format!("cel.bind(x, {doubled}, x == x)"),
        &format!("'%s'.format({doubled})"),
        &format!("{doubled}.flatten(99)"),
        "lists.range(9).all(x, !self.matches('(a?){1000}b'))",
        "lists.range(2000).all(x, lists.range(2000).all(y, true)) || true",
    ] {
        assert_eq!(run(source), EvalError::TooCostly.to_string(), "{source}");
    }
}

#[test]
fn patterns_and_precisions_have_limits() {
    for (source, limit) in [
        ("'a'.matches(self)", "longer than 10000 bytes"),
        (&format!("'a'.matches(r'{}')", r"\pL{1000}".repeat(100)), "compiles to over 2 MiB"),
        (&format!("'a'.matches(r'(?i){}')", r"\pL".repeat(17)), "more than 16 classes"),
        ("'%.999999999f'.format([1.0])", "from 0 to 100"),
    ] {
        assert!(run(source).contains(limit), "{source}: {}", run(source));
    }
}

#[test]
fn evaluations_share_a_budget() {
    let program = Environment::default().compile("1 + 2 + 3").unwrap();
    let mut budget = Budget::new(5);
    let mut run = || program.evaluate(&mut Bindings::default(), &mut budget).err();
    assert_eq!([run(), run(), run()], [None, None, Some(EvalError::OutOfBudget)]);
    assert_eq!(Budget::default().left(), 10 * MAX_COST);
}

#[test]
fn the_newest_list_functions_work_in_stored_expressions() {
    for source in [
        "[1, 2, 3].slice(1, 3) == [2, 3] && [1, 2].reverse() == [2, 1] && lists.range(3) == [0, 1, 2]",
        "[[1], [2, 3]].flatten() == [1, 2, 3] && [[[1]], [[2]]].flatten(2) == [1, 2]",
        "[3, 1, 2].sort() == [1, 2, 3] && ['bb', 'c'].sortBy(s, s.size()) == ['c', 'bb'] && [1, 2, 1].distinct() == [1, 2]",
    ] {
        assert_eq!(run(source), "Bool(true)", "{source}");
    }
    assert_eq!(run("[1.0, 0.0 / 0.0].sort()"), "NaN has no order");
    assert_eq!(run("[1].slice(1, 0)"), "the slice is out of range");
}

#[test]
fn a_spliced_expression_is_refused_at_a_place_within_it_or_has_an_outcome() {
    let sources: Vec<Vec<char>> =
        include_str!("cases/values.txt").lines().map(|line| line.chars().skip(8).collect()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let (mut letters, other) = (random.choice(&sources).unwrap().clone(), random.choice(&sources).unwrap());
        let (at, from) = (random.usize(..=letters.len()), random.usize(..=other.len()));
        let end = letters.len().min(at + random.usize(..3));
        letters.splice(at..end, other[from..].iter().take(random.usize(..4)).copied());
        let source = String::from_iter(&letters);
        match Environment::default().stored().compile(&source) {
            Ok(program) => {
                let outcome = program.evaluate(&mut Bindings::default(), &mut Budget::default());
                assert!(!outcome.is_err_and(|error| error.is_fatal()), "{source}");
            }
            Err(error) => assert!(error.column <= letters.len() + 1, "{source}: {error}"),
        }
    }
}
