use serde_json::json;

use super::*;

/// The JSON, or the error.
fn read(yaml: impl AsRef<[u8]>) -> String {
    to_json(yaml.as_ref()).map_or_else(|error| error.to_string(), |json| String::from_utf8(json).unwrap())
}

fn check(cases: &[(&str, &str)]) {
    for (yaml, expected) in cases {
        assert_eq!(read(yaml), *expected, "{yaml}");
    }
}

fn assert_refused(yaml: impl AsRef<[u8]>, reason: &str) {
    let error = to_json(yaml.as_ref()).map(|json| json.len()).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn scalars_follow_yaml_1_1() {
    check(&[
        ("[y, Yes, ON, true, n, NO, off, False]", "[true,true,true,true,false,false,false,false]"),
        ("[yEs, 'yes', \"on\", nULL, inf, NaN]", r#"["yEs","yes","on","nULL","inf","NaN"]"#),
        ("[~, null, Null, {a: }]", r#"[null,null,null,{"a":null}]"#),
        ("[0644, 0o17, 089, -0x1F, 0b101, 1_000, +1, 00]", "[420,15,89,-31,5,1000,1,0]"),
        ("[9223372036854775807, -9223372036854775808]", "[9223372036854775807,-9223372036854775808]"),
        ("[3.0, 1., .5, 1.10, 1e3, 1e21, 1e-7]", "[3,1,0.5,1.1,1000,1e+21,1e-7]"),
        ("[1e400, 0x, _1, 1.2.3, 100m]", r#"["1e400","0x","_1","1.2.3","100m"]"#),
        ("[12:30:45, 2001-12-14, =]", r#"["12:30:45","2001-12-14","="]"#),
        ("[!!str 1, !!int '1', !!float 1, !!binary aGk=, !own 1]", r#"["1",1,1,"hi","1"]"#),
        ("{1: a, y: b, 1.5: c, 0644: d}", r#"{"1":"a","true":"b","1.5":"c","420":"d"}"#),
        ("a: |\n  x\n\nb: >\n  x\n  z\nc: |\n  x", r#"{"a":"x\n","b":"x z\n","c":"x"}"#),
    ]);
}

#[test]
fn spellings_that_yaml_1_2_forbids_are_read() {
    check(&[
        ("é: [cat, -]\nb: {c: -, d: [-,'[-]']}", r#"{"é":["cat","-"],"b":{"c":"-","d":["-","[-]"]}}"#),
        ("a: \"x\"# note\nb: [1]# note\nc: x#z", r#"{"a":"x","b":[1],"c":"x#z"}"#),
        (r#"["it\'s \"\\'\'", a\'b]"#, r#"["it's \"\\''","a\\'b"]"#),
    ]);
    assert_refused("a: [-]\nb: \"\\' \\q\"", "line 2: while parsing a quoted scalar, found unknown escape");
}

#[test]
fn aliases_repeat_and_merge() {
    check(&[
        ("[&a 1, *a, &a [2], *a]", "[1,1,[2],[2]]"),
        ("[&a 1, {*a : b}]", r#"[1,{"1":"b"}]"#),
        ("{<<: {a: 1, b: 1}, a: 2}", r#"{"a":2,"b":1}"#),
        ("{a: 2, <<: {a: 1}}", r#"{"a":1}"#),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", r#"{"a":1,"b":2}"#),
        ("[&a {a: 1}, {!!merge <<: *a}]", r#"[{"a":1},{"a":1}]"#),
        ("{'<<': {a: 1}}", r#"{"<<":{"a":1}}"#),
    ]);
}

#[test]
fn a_repeated_key_stays_for_field_validation_to_report() {
    check(&[("{a: 1, a: 2}", r#"{"a":1,"a":2}"#), ("{<<: {}, a: 1, a: 2}", r#"{"a":null,"a":2}"#)]);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (yaml, reason) in [
        (&b"a: 1\nb: c: d"[..], "line 2: mapping values are not allowed"),
        (b"a:\xc2\xa01\nb: 2", "line 1 has a no-break space"),
        (b"a:\n\tb: 1", "line 2: tabs"),
        (b"a: 1\nb: .inf", "line 2: JSON has no infinity"),
        (b"a: 1\nb: \xe9", "line 2: the text is neither UTF-8"),
        (b"\xff\xfea\0\n\0b", "line 2: the text is neither UTF-8"),
        (b"\xff\xfe\0\xd8a\0", "line 1: the text is neither UTF-8"),
        (b"\n\na: \x1b", "line 3: the control character"),
        (b"a: !!int x", "does not fit its tag !!int"),
        (b"a: {{ template }}", "a key must be"),
        (b"~: 1", "a key must be"),
        (b"<<: 1", "`<<` takes a mapping"),
        (b"&a [*a]", "refers to a value that contains it"),
        (b"*a", "unknown anchor"),
    ] {
        assert_refused(yaml, reason);
    }
}

#[test]
fn nesting_is_limited_however_it_is_written() {
    let flow = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert_eq!(documents(flow(MAX_DEPTH).as_bytes()).unwrap().len(), 1);
    assert_refused(flow(MAX_DEPTH + 1), "nested more than 127 deep");
    assert_refused("- ".repeat(100_000), "nested more than 127 deep");
    assert_refused(format!("- &a {}\n- [*a]", flow(MAX_DEPTH - 1)), "line 2: nested more than 127 deep");
    assert!(to_json(flow(100_000).as_bytes()).is_err());
}

#[test]
fn an_alias_bomb_is_refused() {
    let level = |level: usize| format!("- &a{} [{}]\n", level + 1, format!("*a{level},").repeat(9));
    let bomb = |levels| format!("- &a0 lol\n{}", (0..levels).map(level).collect::<String>());
    assert_eq!(read(bomb(4)).matches("lol").count(), 1 + 9 + 81 + 729 + 6561);
    assert_refused(bomb(12), "repeat more than 3145728 bytes");
    let file = format!("{}---\n", bomb(5)).repeat(10);
    assert!(documents(file.as_bytes()).unwrap_err().to_string().contains("repeat more than"));
}

#[test]
fn nested_anchors_and_merges_cannot_copy_without_end() {
    let payload = format!("{{k: {}}}", "x".repeat(300_000));
    for opening in ["&a {k: ", "{<<: "] {
        assert_refused(opening.repeat(100) + &payload + &"}".repeat(100), "repeat more than 25165824 bytes");
    }
}

#[test]
fn respelling_gives_up_before_it_costs_much() {
    let file = |dashes| format!("- &a {}\n- [{}]\n{}", "x".repeat(2000), "*a,".repeat(1000), "- [-]\n".repeat(dashes));
    assert_eq!(read(file(3)).matches('-').count(), 3);
    assert_refused(file(20), "cannot start with '-'");
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let text = "# é\na: |\n  x\n  😀\nb: \"c\n  d\"\n---\ne: 1\n";
    let expected = [json!({"a": "x\n😀\n", "b": "c d"}), json!({"e": 1})];
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for file in [text.into(), marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(documents(&file).unwrap(), expected);
        assert_eq!(read(file), expected[0].to_string());
    }
}

#[test]
fn a_file_is_split_into_its_documents() {
    for (file, expected) in [
        ("", json!([])),
        ("# only a comment\n---\n...\n", json!([])),
        ("---\n---\na: 1\n--- # note\n\n---\nnull\n---\nb: 2\n---", json!([{"a": 1}, {"b": 2}])),
        ("\u{feff}a: 1\n---\n\u{feff}b: 2\n\u{feff}---\nc: 3", json!([{"a": 1}, {"b": 2}, {"c": 3}])),
        ("a: |\n  ---\n", json!([{"a": "---\n"}])),
        ("{\n\t\"a\": 1\n}{\"b\": 2}\n", json!([{"a": 1}, {"b": 2}])),
        ("{a: 1}\n---\n{\"b\": [-]}", json!([{"a": 1}, {"b": ["-"]}])),
    ] {
        assert_eq!(Value::from(documents(file.as_bytes()).unwrap()), expected, "{file}");
    }
}

#[test]
fn an_error_in_a_file_is_that_of_its_format() {
    for (file, expected) in [
        ("a: 1\n---\n\nb: *a", "line 4: while parsing node, found unknown anchor"),
        ("{}\n---\n\nb: *a", "line 4: while parsing node, found unknown anchor"),
        ("{}\n{}\n{\"a\" 1}", "line 3: not valid JSON at column 6: expected `:`"),
    ] {
        assert_eq!(documents(file.as_bytes()).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_request_is_its_first_document() {
    check(&[("", "null"), ("# note", "null"), ("a: 1\n---\nb: [", r#"{"a":1}"#)]);
}

#[test]
fn output_has_the_layout_that_kubectl_prints() {
    let value = json!({
        "a10": [{"k": 1, "l": []}, [null, 1e-7]],
        "a2": {"empty": {}, "script": "x\n  z\n"},
        "quoted": ["", "yes", "0644", "12:30", "2001-12-14", "a: b", "*", "a\tb"],
        "plain": ["10.0.0.1", "100m", "--flag=a:b"],
    });
    let expected = r#"a2:
  empty: {}
  script: |
    x
      z
a10:
- k: 1
  l: []
- - null
  - 1.0e-7
plain:
- 10.0.0.1
- 100m
- --flag=a:b
quoted:
- ""
- "yes"
- "0644"
- "12:30"
- "2001-12-14"
- 'a: b'
- '*'
- "a\tb"
"#;
    assert_eq!(str::from_utf8(&from_json(value.to_string().as_bytes()).unwrap()).unwrap(), expected);
}
