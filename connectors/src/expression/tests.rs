use storm_runtime::ToValue;

use super::*;

/// The result as JSON, or the fault of compiling or of running.
fn run(source: &str) -> String {
    let fields = ["n", "price", "path", "at", "user", "order id", "none"].map(String::from);
    let values = [
        Value::Int(3),
        Value::Decimal("0.10".parse().unwrap()),
        "/api/v1".into(),
        Value::Timestamp("2026-03-25T14:05:00Z".parse().unwrap()),
        crate::record::json::value(r#"{"tags":["a","b"],"owes":1.5}"#).unwrap(),
        Value::Int(7),
        Value::Null,
    ];
    let values = values.each_ref().map(ToValue::to_value_ref);
    match Expression::compile("where", None, source, &fields) {
        Ok(compiled) => compiled.evaluate(&values).map_or_else(|why| why, |it| it.to_string()),
        Err(fault) => format!("refused: {}", fault.cause),
    }
}

#[test]
fn expressions_read_every_type_of_field_and_keep_decimals_exact() {
    for (source, expected) in [
        ("n * price + 0.2", "0.50"),
        ("price * 1", "0.10"),
        ("-price / 3", "-0.03333333333333333333333333333"),
        ("round(price * 1.25, 2)", "0.13"),
        ("0.1 == price && 0 < price && price in [1, 0.1] && user.owes > price", "true"),
        (
            "[n / 2, n / 2.0, double(price), int(user.owes), string(price)]",
            r#"[1,1.5,0.1,1,"0.10"]"#,
        ),
        ("decimal('1.10') + decimal(2)", "3.10"),
        ("path.matches('^/api/v[0-9]$') && matches(path, 'v1') && !path.contains('x')", "true"),
        ("path.split('/').join('-').replace('api', 'x').upperAscii()", r#""-X-V1""#),
        (
            "['aé'.split(''), 'abc'.split('', 2), 'a'.split('', 0), ',a,b'.split(',', 2)]",
            r#"[["a","é"],["a","bc"],[],["","a,b"]]"#,
        ),
        ("['éaéa'.indexOf('a'), 'éaéa'.indexOf('a', 2), 'é'.indexOf('', 1)]", "[1,3,1]"),
        ("['éaéa'.lastIndexOf('é'), 'éaéa'.lastIndexOf('é', 1), 'é'.lastIndexOf('x')]", "[2,0,-1]"),
        ("user.tags.filter(n, n != 'a').map(t, t + path)", r#"["b/api/v1"]"#),
        ("user.tags.exists_one(t, t == 'a') && [user].all(u, has(u.owes) && !has(u.x))", "true"),
        (
            "{'at': at + duration('1h'), 'hour': at.getHours()}",
            r#"{"at":"2026-03-25T15:05:00Z","hour":14}"#,
        ),
        ("none == null && type(price) == decimal ? field('order id') : 0", "7"),
    ] {
        assert_eq!(run(source), expected, "{source}");
    }
}

#[test]
fn a_limit_that_is_passed_is_named() {
    let deep = format!("{}n{}", "(".repeat(33), ")".repeat(33));
    assert_eq!(run(&deep), "refused: it nests more than 32 deep");
    let long = Value::Decimal("1".repeat(2001).parse().unwrap());
    let sum = Expression::compile("where", None, "n + 1", &["n".into()]).ok().unwrap();
    assert!(sum.evaluate(&[long.to_value_ref()]).unwrap_err().contains("too many digits"));
    let same = Expression::compile("where", None, "n == n", &["n".into()]).ok().unwrap();
    assert_eq!(same.evaluate(&[long.to_value_ref()]), Ok(Value::Bool(true)));
}

#[test]
fn a_mistake_is_refused_before_it_runs_or_named_when_it_does() {
    for (source, expected) in [
        ("n >", "refused: it is not valid CEL at column 4"),
        ("n = 3", "refused: it is not valid CEL"),
        ("", "refused: it is not valid CEL"),
        ("path == GET", "refused: it reads unknown field `GET`"),
        ("path.lower()", "refused: it calls unknown function `lower`"),
        ("path.matches('(')", "refused: it is not a valid pattern"),
        ("path.matches(path)", "refused: `matches` needs a fixed text"),
        ("Order{id: 1}", "refused: it builds a message"),
        ("path > 3", "applied to '(string, int)'"),
        ("none + 1", "applied to '(null_type, int)'"),
        ("price / 0", "division by zero"),
        ("9223372036854775807 + n", "Overflow"),
        ("user.name", "No such key: name"),
    ] {
        assert!(run(source).contains(expected), "{source}: {}", run(source));
    }
}

#[test]
fn pieces_and_copies_of_a_long_text_are_charged() {
    let long = "x".repeat(1 << 20);
    let fits = |source: &str| {
        let compiled = Expression::compile("where", None, source, &["s".into()]).ok().unwrap();
        compiled.evaluate(&[ValueRef::String(&long)]).is_ok()
    };
    assert!(fits("s.split(',')") && !fits("s.split('')"));
    assert!(fits(&format!("[{}s]", "s,".repeat(14))) && !fits(&format!("[{}s]", "s,".repeat(15))));
}

#[test]
fn no_expression_can_take_unbounded_time_memory_or_stack() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    for source in [
        format!("[path]{}", ".map(x, x + x + x + x)".repeat(20)),
        format!("[1]{}", ".map(x, [x, x, x, x, x, x, x, x])".repeat(20)),
        format!("path{}", ".replace('', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa')".repeat(9)),
        format!(
            "{}true{}",
            format!("[{ten},{ten},{ten},{ten},{ten},{ten},{ten},{ten}].all(x, ").repeat(9),
            ")".repeat(9)
        ),
        format!("[price + 9]{}", ".map(x, x * x * x * x)".repeat(20)),
    ] {
        assert!(run(&source).contains("too m"), "{source}: {}", run(&source));
    }
    for source in
        ["(".repeat(2000), "[".repeat(2000), "n+".repeat(2000) + "n", "!".repeat(4000) + "x"]
    {
        assert!(run(&source).starts_with("refused"), "{}", run(&source));
    }
    assert_eq!(run(&("n+".repeat(32) + "n")), "99");
}
