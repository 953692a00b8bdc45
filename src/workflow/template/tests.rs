//! Tests of what templates give.

use serde_json::json;

use super::*;

fn render(source: &str) -> Result<Value, Fault> {
    let variables = json!({"n": 2, "yes": true, "list": [1, "a"], "code": "{{ 7 * 7 }}", "nothing": null});
    Scope(variable(&variables)).render(&json!(source))
}

#[test]
fn a_whole_expression_keeps_its_type_and_text_is_text() {
    assert_eq!(render("{{ n + 1 }}"), Ok(json!(3)));
    assert_eq!(render("{{ list + ['b'] }}"), Ok(json!([1, "a", "b"])));
    assert_eq!(render("{{ {'a': {'b': n} } }}"), Ok(json!({"a": {"b": 2}})));
    assert_eq!(render("{{ n }}{{ n }}"), Ok(json!("22")));
    assert_eq!(render("{{ yes }} {{ nothing }} {{ list }}\n"), Ok(json!("true null [1,\"a\"]\n")));
}

#[test]
fn what_a_variable_holds_is_not_evaluated() {
    assert_eq!(render("{{ code }}"), Ok(json!("{{ 7 * 7 }}")));
    assert_eq!(render("<{{ code }}>"), Ok(json!("<{{ 7 * 7 }}>")));
}

#[test]
fn an_undefined_name_is_an_error_wherever_it_stands() {
    for source in [
        "{{ typo }}",
        "a {{ typo }}",
        "{{ [1, typo] }}",
        "{{ nothing.x }}",
        "{{ typo == 1 }}",
        "{{ not typo }}",
        "{{ typo in list }}",
        "{{ typo | bool }}",
    ] {
        assert!(render(source).unwrap_err().message.contains("undefined"), "{source}");
    }
}

/// `v` is a parameter of type `version`, `d` one of type `duration`, and `a` and `b` are text.
fn holds(condition: &str, a: &str, b: &str) -> Result<bool, String> {
    let variables = [("a", a.into()), ("b", b.into()), ("v", typed("1.9")), ("d", typed("10m"))];
    Scope(Variable::from_pairs(variables)).holds(condition).map_err(|fault| fault.message)
}

#[test]
fn text_means_what_it_says_wherever_a_condition_stands() {
    let falsy = ["false", "No", "OFF", "0", "", " no\n"].map(|text| (text, false));
    for (text, meant) in falsy.into_iter().chain(["True", "yes", "on", "2", "node-0"].map(|text| (text, true))) {
        for condition in [
            "a",
            "{{ a }}",
            "not not a",
            "a and yes",
            "yes and a",
            "a or no",
            "(a or off) and on",
            "1 if a else 0",
            "a | bool",
        ] {
            assert_eq!(holds(condition, text, ""), Ok(meant), "{condition} of {text:?}");
        }
    }
    assert_eq!(render("{{ '0' | trim or 'default' }} {% if 'no' | trim or nothing %}x{% endif %}"), Ok(json!("0 ")));
}

#[test]
fn values_compare_as_what_they_are() {
    let sure = [
        ("a < 10 and a == 3 and 2 < a <= 3 and not 3 < a < 9 and a in [1, 3] and a is lt(10)", "3", ""),
        ("v < '1.30' and v == 'v1.9.0' and v < a", "1.10", ""),
        ("d > '5m' and d == '600s' and d < a", "1h", ""),
        ("a | version < b and a | float > b", "1.9", "1.30"),
        ("a < b", "v1.33.4+rke2r9", "v1.33.4+rke2r10"),
        ("a | minor + 1 == b | minor", "v1.9.4+k3s1", "1.10"),
        ("a < b", "1.34.0-rc.1", "1.34.0"),
        ("a >= '5.15.0' and b >= '1.30.2' and b < '1.30.3'", "5.15.0-91-generic", "v1.30.2-eks-1"),
        ("a | int * 2 + 1 == 9 and a + b == '4x' and b * 2 == 'xx' and [1] + [2] == [1, 2]", "4", "x"),
        ("a < b", "2026-01-09", "2026-01-10T00:00:00Z"),
        ("a < b and a != b", "apple", "pear"),
        ("a == true and b != 0", "yes", "none"),
        ("[a, 9] < [b, 10]", "1", "1"),
        ("[a, b] | max == a and [a, b] | min == b and [a, b] | sort == [b, a]", "10", "9"),
        (
            "([{'v': a}, {'v': b}] | sort(attribute='v', reverse=true))[0].v == b and [v, '1.30'] | max != v",
            "v1.9.2",
            "v1.30.0",
        ),
        ("[a, b, 'A'] | sort == ['A', b, a] and ['10m', '5m', '1h'] | min == '5m'", "node-2", "node-10"),
        ("'3' < 10 and '3' == 3 and not 'false'", "", ""),
        ("a < b", "2026-01-09T10:00:00+02:00", "2026-01-09T09:00:00.5Z"),
        ("a != b != 'x' and 3 == a == '3' in [3] and (v | split('.'))[1] == 9", "3", "node-10"),
        ("[{'x': a}, {}] | selectattr('x', 'eq', 1) | list | length == 1 and ('x' if no) != 'x'", "1", ""),
        ("[{'ready': a}, {'ready': b}, {}] | selectattr('ready') | list | length == 1", "True", "False"),
    ];
    for (condition, a, b) in sure {
        assert_eq!(holds(condition, a, b), Ok(true), "{condition}");
    }
    let in_doubt = [
        ("a < b", "1.9", "1.30", "`| version`"),
        ("[a, b] | max", "1.9", "1.30", "`| map('version')`"),
        ("a * 2 > 10", "3", "", "`| int`"),
        ("a + b", "3", "4", "`| int`"),
        ("v < 1.30", "", "", "in quotes"),
        ("v == 1.9", "", "", "in quotes"),
        ("d > 300", "", "", "in quotes"),
        ("a >= 10", "", "", "make both numbers"),
        ("a < b", "512Mi", "1Gi", "one unit"),
        ("none < 1 + a | length", "", "", "make both numbers"),
    ];
    for (condition, a, b, advice) in in_doubt {
        assert!(holds(condition, a, b).unwrap_err().contains(advice), "{condition}");
    }
    assert!(expression_names("'{{ params.a }}' == 'b'").unwrap_err().message.contains("plain text"));
}

#[test]
fn numbers_versions_and_durations_keep_their_order_as_text() {
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..300 {
        let [a, b] = [(); 2].map(|()| (random.u64(..3), random.u64(..120)));
        let spellings: [fn((u64, u64)) -> String; 3] = [
            |(high, low)| (high * 120 + low).to_string(),
            |(high, low)| format!("1.{high}.{low}"),
            |(high, low)| format!("{}h{low}m", high * 2),
        ];
        for spell in spellings {
            let answers =
                ["a < b", "a <= b", "a > b", "a >= b"].map(|condition| holds(condition, &spell(a), &spell(b)));
            assert_eq!(answers, [a < b, a <= b, a > b, a >= b].map(Ok), "{} and {}", spell(a), spell(b));
        }
    }
}

#[test]
fn a_value_that_cannot_be_had_fails_whatever_reads_it() {
    let item = map([("lost", Err("it is gone".to_owned())), ("kept", Ok(1.into()))]);
    let render = |source| Scope(map([("list", Ok(vec![item.clone()].into()))])).render(&json!(source));
    assert_eq!(render("{{ list[0].kept }} {{ list[0] | list }}"), Ok(json!(r#"1 ["lost","kept"]"#)));
    for source in [
        "{{ list }}",
        "a {{ list | tojson }}",
        "{{ list | map(attribute='lost') | join | upper }}",
        "{{ list[0] ~ '' }}",
    ] {
        assert!(render(source).unwrap_err().message.ends_with(": it is gone"), "{source}");
    }
}

#[test]
fn work_and_size_are_bounded() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for source in [endless, "{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "{{ [range(9999)] * 9999 }}"] {
        assert!(render(source).unwrap_err().message.contains("limit"), "{source}");
    }
}

/// `x` is the text, and the time is 2026-01-09T10:00:00Z.
fn filtered(expression: &str, text: &str) -> Result<Value, String> {
    let variables = [("x", Variable::from(text)), (NOW, 1_767_952_800.into())];
    Scope(Variable::from_pairs(variables)).evaluate(expression).map_err(|fault| fault.message)
}

#[test]
fn filters_read_and_write_what_commands_print() {
    let cases = [
        ("(x | from_json).a[1]", r#"{"a": [1, null]}"#, json!(null)),
        ("x | from_json | to_json", r#"{"b": "<&>", "a": 1.5}"#, json!(r#"{"b":"<&>","a":1.5}"#)),
        ("x | from_yaml", "v: '1.30'\nl: [a, true]", json!({"v": "1.30", "l": ["a", true]})),
        (
            "x | from_yaml | to_yaml | from_yaml",
            "[0.90, 0644, no, 'no', '0644', 'y']",
            json!([0.9, 420, false, "no", "0644", "y"]),
        ),
        (r"x | regex_search('\d+$')", "v1.33.4\n", json!("4")),
        (r"x | regex_replace('4$', '5')", "v1.33.4\n", json!("v1.33.5\n")),
        (r"x | regex_replace('\s+$', '')", "v1.33.4 \n", json!("v1.33.4")),
        (r"x is match('^v1.33.4$')", "v1.33.4\n", json!(true)),
        ("x | from_yaml | to_yaml | from_yaml", "a: {b: ['1', 2, 'x: y']}", json!({"a": {"b": ["1", 2, "x: y"]}})),
        ("[x | from_yaml_all, '' | from_yaml]", "a: 1\n---\nb: 2", json!([[{"a": 1}, {"b": 2}], null])),
        (r"x | regex_search('\d+\.\d+')", "containerd v1.7.2", json!("1.7")),
        (r"x | regex_search('(\d+)\.(?P<minor>\d+)', '\\1', '\g<minor>')", "v1.7.2", json!(["1", "7"])),
        (
            "[x | regex_search('^b'), x | regex_search('^b', ignorecase=true, multiline=true)]",
            "a\nB",
            json!([null, "B"]),
        ),
        (r"[x | regex_findall('\d'), x | regex_findall('(\w)=')]", "a=1 b=2", json!([["1", "2"], ["a", "b"]])),
        (r"x | regex_findall('(\w)=(\d)?')", "a=1 b=", json!([["a", "1"], ["b", ""]])),
        (r"x | regex_replace('(\w)=(\d)', '\2$1\\1\\\\')", "a=1 é=2", json!(r"1$1a\ é=2")),
        (r"[x | regex_replace('\ba'), x | regex_replace('a', 'b', count=1)]", "aa a", json!(["a ", "ba a"])),
        ("[x is match('b'), x is search('b'), x is match(x | regex_escape)]", "a+b", json!([false, true, true])),
        ("x | split | select('match', 'cali') | list", "eth0 cali1", json!(["cali1"])),
        ("x | b64decode", "aGVs\nbG8=\n", json!("hello")),
        ("[x | urlencode, x | urlencode | urldecode]", "a b+/é", json!(["a%20b%2B%2F%C3%A9", "a b+/é"])),
        ("{'q': x, 'n': 1} | urlencode", "a&b", json!("q=a%26b&n=1")),
        (
            "[x is version('1.30', '<'), x is version('1.9.0'), x is version(2, 'ge')]",
            "v1.9",
            json!([true, true, false]),
        ),
        (
            "[now(), now(utc=true, fmt='%Y%m%d'), '%H' | strftime]",
            "",
            json!(["2026-01-09T10:00:00Z", "20260109", "10"]),
        ),
        ("[x | timestamp - now() | timestamp, x > now()]", "2026-01-09T12:01:00+02:00", json!([60, true])),
        ("'%F' | strftime(now() | timestamp + 86400)", "", json!("2026-01-10")),
    ];
    for (expression, text, wanted) in cases {
        assert_eq!(filtered(expression, text), Ok(wanted), "{expression}");
    }
}

#[test]
fn filters_say_what_is_wrong_and_quote_nothing_of_the_text() {
    let cases = [
        ("x | from_json", "{hunter2", "line 1 column 2"),
        ("x | from_json | from_json", "[]", "leave it out"),
        ("x | from_yaml", "hunter2: 1\nhunter2: 2", "line 2"),
        ("x | from_yaml", "a: 1\n---\nb: 2", "from_yaml_all"),
        ("'' is search(x)", "(hunter2", "not valid"),
        (r"x | regex_replace('a', '\1')", "a", "add `( )`"),
        ("x | regex_replace('a', typo)", "a", "undefined"),
        ("x | regex_search('b') | regex_search('n')", "a", "of kind none"),
        ("x | regex_search('a', ignore_case=true)", "a", "ignore_case"),
        ("x is version(1.30, '>')", "1.31", "in quotes"),
        ("x is version('1.30', '=>')", "1.31", "one of"),
        ("x | timestamp", "hunter2", "a time such as"),
        ("'%Y' | strftime(none)", "", "a time such as"),
        ("now(fmt='%')", "", "not valid"),
        ("x | urldecode", "%ff", "UTF-8"),
    ];
    for (expression, text, cause) in cases {
        let message = filtered(expression, text).unwrap_err();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn filters_are_bounded() {
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let cases = [
        ("x | from_json", "[".repeat(100) + &"]".repeat(100)),
        ("x | from_json", " ".repeat(5 << 20)),
        ("x | from_yaml", format!("a0: &a0 [x]\n{bomb}")),
        ("x is search('((a{99}){99}){99}')", String::new()),
        ("x | regex_replace('', x)", "a".repeat(9999)),
        ("x | regex_findall('a')", "a".repeat(1 << 20)),
        ("now(fmt=x)", "%c".repeat(999)),
    ];
    for (expression, text) in cases {
        let message = filtered(expression, &text).unwrap_err();
        assert!(message.contains("limit"), "{message}");
    }
}

#[test]
fn what_is_sliced_or_subscripted_counts_as_read() {
    let mut names = Vec::from_iter(expression_names("item[:2] ~ steps['a'].output['b.c'][1:]").unwrap());
    names.sort();
    assert_eq!(names, ["item", "steps.a.output"]);
}
