use storm_runtime::ToValue;

use super::*;

/// Values as a CSV file gives them, with no type but text.
const CELLS: &str = r#"{"ten":"10","nine":"9","zip":"007","blank":"","na":"N/A","flag":"true",
    "grouped":"9,000.00","unclear":"1,234","short":"1.5","long":"1.50","seconds":"1774447500",
    "at":"2026-03-25T16:05:00+02:00"}"#;

impl Expression {
    /// The interpreter's result, which the compiled code must give too if it gives any.
    fn evaluate(&mut self, values: &[ValueRef<'_>]) -> Result<Value, String> {
        let expected = interpret(&self.tree, &self.patterns, values, self.used);
        if let Some(value) = self.program.value(|at| values.get(at).copied(), self.used) {
            assert_eq!(
                format!("{:?}", Ok::<_, String>(Value::from(value))),
                format!("{expected:?}")
            );
        }
        expected
    }
}

/// The result as JSON, or the fault of compiling or of running.
fn run(source: &str) -> String {
    run_typed(source, &[])
}

fn run_typed(source: &str, types: &[(&str, Type)]) -> String {
    let types = types.iter().map(|&(name, kind)| (name.into(), kind)).collect();
    let fields = ["n", "price", "path", "at", "user", "order id", "none", "cell"].map(String::from);
    let values = [
        Value::Int(3),
        Value::Decimal("0.10".parse().unwrap()),
        "/api/v1".into(),
        Value::Timestamp("2026-03-25T14:05:00Z".parse().unwrap()),
        crate::record::json::value(r#"{"tags":["a","b"],"owes":1.5}"#).unwrap(),
        Value::Int(7),
        Value::Null,
        crate::record::json::value(CELLS).unwrap(),
    ];
    let values = values.each_ref().map(ToValue::to_value_ref);
    match Expression::compile("where", None, source, &fields, &types) {
        Ok(mut compiled) => compiled.evaluate(&values).map_or_else(|why| why, |it| it.to_string()),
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
        ("decimal(5) - decimal('0.00')", "5.00"),
        ("decimal(-2) / 3", "-0.6666666666666666666666666667"),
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
    let mut sum =
        Expression::compile("where", None, "n + 1", &["n".into()], &Types::new()).ok().unwrap();
    assert!(sum.evaluate(&[long.to_value_ref()]).unwrap_err().contains("too many digits"));
    let mut same =
        Expression::compile("where", None, "n == n", &["n".into()], &Types::new()).ok().unwrap();
    assert_eq!(same.evaluate(&[long.to_value_ref()]), Ok(Value::Bool(true)));
}

#[test]
fn a_mistake_is_refused_before_it_runs_or_named_when_it_does() {
    for (source, expected) in [
        ("n >", "refused: it is not valid CEL at column 4"),
        ("n = 3", "refused: it is not valid CEL"),
        ("", "refused: it is not valid CEL"),
        ("path == GET", "refused: it reads unknown field `GET`"),
        ("path.title()", "refused: it calls unknown function `title`"),
        ("path.matches('(')", "refused: it is not a valid pattern"),
        ("path.matches(path)", "refused: `matches` needs a fixed text"),
        ("Order{id: 1}", "refused: it builds a message"),
        ("path > 3", r#""/api/v1" cannot be compared with 3"#),
        ("none + 1", "a missing value is no number"),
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
        let mut compiled =
            Expression::compile("where", None, source, &["s".into()], &Types::new()).ok().unwrap();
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
        format!("{}path{}", "toJson(".repeat(28), ")".repeat(28)),
        format!("{}path{}", "regex.replace(".repeat(9), ", '', 'aaaaaaaaaaaaaaaaaaaa')".repeat(9)),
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

fn assert_all_hold(sources: &[&str]) {
    sources.iter().for_each(|source| assert_eq!(run(source), "true", "{source}"));
}

#[test]
fn text_is_the_number_time_or_boolean_that_it_meets() {
    assert_all_hold(&[
        "cell.ten == 10 && !(cell.ten != 10.0) && cell.zip == 7 && cell.na != 10",
        "cell.ten > cell.nine && cell.ten > '9' && cell.na < 'O' && cell.grouped == 9000",
        "cell.ten + cell.nine == 19 && cell.ten % 3 == 1 && -cell.short * 2 == -3",
        "cell.ten in [9, 10] && 10 in ['10'] && [cell.ten] == [10] && {'a': n} == {'a': '3'}",
        "cell.ten in {10: 'a'} && {10: 'a'}[cell.ten] == 'a' && {'3': 'b'}[n] == 'b'",
        "[1, 2][cell.ten - 9] == 2 && path.substring(cell.nine - 4) == 'v1'",
        "int(cell.short) == 1 && double(cell.grouped) == 9e3 && round(cell.short) == 2",
        "cell.flag && !!cell.flag && cell.flag == true && (cell.flag ? true : false)",
        "cell.blank == null && none == '' && cell.blank != 0 && cell.blank in [null]",
        "!none.contains('a') && size(none) == 0 && !none.matches('a') && string(none) == ''",
        "cell.zip != '7' && cell.short != '1.50' && decimal(cell.short) == cell.long",
        "cell.at == at && cell.seconds == at && at < 1774447501000 && cell.at.getHours() == 14",
        "cell.at - at == duration('0s') && cell.seconds + duration('1s') > at",
        "timestamp(1774447500000) == at && timestamp(60) == timestamp('1970-01-01T00:01:00Z')",
    ]);
    for (source, expected) in [
        ("cell.ten + '-' + cell.nine", r#""10-9""#),
        ("string(cell.ten) + cell.nine", r#""109""#),
        ("cell.zip.substring(1) + cell.nine", r#""079""#),
        ("path + cell.na + none", r#""/api/v1N/A""#),
    ] {
        assert_eq!(run(source), expected, "{source}");
    }
}

#[test]
fn what_the_rule_cannot_settle_rejects_the_tuple() {
    for (source, expected) in [
        ("cell.na > 5", "cannot be compared"),
        ("cell.na > cell.nine", "cannot be compared"),
        ("cell.na + cell.nine", "may be text or numbers"),
        ("cell.zip + cell.nine", "may be text or numbers"),
        ("n + cell.na", "write `string(x)`"),
        ("cell.blank < 5", "a missing value has no order"),
        ("cell.blank * 5", "a missing value is no number"),
        ("cell.unclear == 1234", "`types`"),
        ("cell.short == cell.long", "equal as numbers and differ as text"),
        ("cell.na == at", "cannot be compared"),
    ] {
        let outcome = run(source);
        assert!(
            outcome.contains(expected) && !outcome.starts_with("refused"),
            "{source}: {outcome}"
        );
    }
}

#[test]
fn a_quotient_of_integers_is_exact_once_it_meets_a_fraction() {
    assert_all_hold(&[
        "1 / n > 0.05 && 0.05 < 1 / n && 1 / n > price && 1 / n < cell.short && n / 2 == 1.5",
        "1 / n * 100 > 33.3 && 100 / n > 33 && -(1 / n) < -0.3 && n / 2 in [1.5]",
        "(n > 0 ? 1 / n : 0) > 0.05 && cell.nine / cell.ten > 0.5 && 1 / (1 / n) == 3.0",
        "[1, 2].map(x, x / n).all(r, r > 0.3) && {'a': 1 / n}.a > 0.3 && [1 / n][0] > 0",
        "1 / n != 0 && !(1 / n == 0) && !(1 / n in [0]) && -1 / n < 0 && 1 / -n < 0 && 7 / n > 2",
        "0.5 in [n / 6] && [n / 2] == [1.5] && [n / 2] == [1] && {n / 2: true}[1]",
        "[n / 2].map(q, string(q)) == ['1'] && string([n / 2].filter(q, q > 1.2)[0]) == '1'",
        "503 / 100 == 5 && !(n / 2 > 1) && n / 2 * 2 == 2 && n / 2 % 2 == 1",
    ]);
    assert_eq!(
        run("[1.0 * (n / 2), double(n / 2), round(100 / n, 1), 1 / n * decimal(3), n / 2 + 0.25]"),
        "[1.5,1.5,33.3,1,1.75]"
    );
    assert_eq!(
        run("[n > 0 ? n / 2 : 0.0, n > 0 ? n / 2 : 0, 7 / n, -7 / n, string(7 / n), int(7 / 2)]"),
        r#"[1.5,1,2,-2,"2",3]"#
    );
}

#[test]
fn a_quotient_of_cells_is_never_cut_by_their_spelling() {
    assert_all_hold(&[
        "cell.ten / 2 == 5 && cell.nine / 2 == 4.5 && cell.nine / 2 >= 4 && cell.nine / 2 != 3",
        "int(cell.nine / 2) == 4 && decimal(cell.nine) / 2 == 4.5 && int(cell.nine) / 2 == 4",
        "cell.nine / 2 != null && type(cell.nine + 1) == int && string(-cell.nine) == '-9'",
    ]);
    assert_eq!(run("[cell.nine / cell.ten, cell.nine * price, cell.nine % 2]"), "[0.9,0.90,1]");
    for source in [
        "cell.nine / 2",
        "cell.nine / 2 == 4",
        "cell.nine / 2 in [4]",
        "cell.nine / 2 > 4",
        "-cell.nine / 2",
        "(cell.nine * n + 2) / 2",
        "string(cell.nine / 2)",
        "int(cell.nine / 2 * 2)",
    ] {
        assert!(run(source).contains("`int(a / b)`"), "{source}: {}", run(source));
    }
}

#[test]
fn quotients_whose_divisors_outgrow_an_integer_go_on_in_decimals() {
    let sum =
        ["1", "2", "4", "5"].map(|it| format!("1000000000000000 / (n * 1000000000000000 + {it})"));
    let sum = sum.join(" + ");
    assert_eq!(run(&format!("[round({sum}, 6), {sum} > 1, {sum}]")), "[1.333333,true,0]");
}

#[test]
fn declared_text_is_joined_to_the_end_of_a_chain() {
    for (source, expected) in [
        ("string(cell.ten) + cell.nine + cell.ten", "10910"),
        ("cell.ten + '.' + cell.nine + cell.ten", "10.910"),
        ("cell.ten + '/' + cell.nine + n + none", "10/93"),
        ("'0' + n + price + true", "030.10true"),
        ("n + '0'", "30"),
        ("'0' + (cell.nine + 1)", "010"),
        ("cell.at.split(':')[1] + cell.at.split(':')[3]", "0500"),
        ("cell.short.split('.').map(x, x + x).filter(x, x != '')[1] + cell.ten", "5510"),
    ] {
        assert_eq!(run(source), format!("{expected:?}"), "{source}");
    }
    for source in ["cell.short.split('.')[0] + 1", "cell.ten * 60 + cell.short.split('.')[1]"] {
        assert!(run(source).contains("`decimal(x)`"), "{source}: {}", run(source));
    }
}

#[test]
fn null_is_empty_text_only_where_text_is_meant() {
    assert_all_hold(&[
        "'abc'.contains(none) && 'a'.startsWith(none) && none.substring(0) == ''",
        "[none, 'x'].join(',') == ',x' && 'ab'.replace('a', none) == 'b' && none + path == path",
    ]);
    for types in [&[][..], &[("none", Type::Integer)]] {
        assert!(run_typed("none + none", types).contains("a missing value is no number"));
    }
    assert_eq!(run_typed("none + none", &[("none", Type::Text)]), r#""""#);
    assert!(run("cell.blank + cell.blank").contains("a missing value is no number"));
    assert!(run("cell.na + cell.na").contains("may be text or numbers"));
}

#[test]
fn a_date_is_its_midnight_in_utc_and_an_instant_equals_its_other_spellings() {
    assert_all_hold(&[
        "at >= '2026-03-25' && '2026-03-26' > at && at == '2026-03-25 14:05:00'",
        "timestamp('2026-03-25') == timestamp('2026-03-25T00:00:00Z')",
        "cell.at == '2026-03-25T14:05:00.000Z' && cell.at in ['2026-03-25T14:05:00+00:00']",
        "cell.at != '2026-03-25T14:05:00.000000001Z'",
    ]);
    assert_eq!(run_typed("at >= '2026-03-25'", &[("at", Type::Timestamp)]), "true");
    assert!(run("timestamp('2026-03-25T10:00[Europe/Berlin]')").starts_with("refused"));
}

#[test]
fn a_date_with_no_quotes_is_refused() {
    for date in ["2026-10-25", "2026-03-05T10:00:00Z", "2026/10/25", "25/10/2026", "2026-10"] {
        assert!(run(&format!("path == {date}")).contains("has no quotes"), "{date}");
    }
    assert_all_hold(&[r#"2026 - 10 - 25 == 1991 && "it's \" 2026-10-25" != '2026-10-25'"#]);
}

#[test]
fn a_fixed_index_finds_its_key_in_any_type() {
    assert_all_hold(&[
        "{'1': 'u'}[1] == 'u' && {1: 'u'}['1'] == 'u' && {true: 'u'}['true'] == 'u'",
    ]);
}

#[test]
fn a_duration_is_read_to_its_end_and_a_timestamp_is_in_utc() {
    for spelling in ["1h 30m", "1h30m", "1.5h", " 90 minutes", "30m1h", "5400000ms", "+0.0625d"] {
        assert_eq!(run(&format!("duration('{spelling}')")), "5400.0", "{spelling}");
    }
    assert_eq!(run("duration('-1m 1.001s')"), "-61.001");
    for spelling in ["", "1", "1h30", "1h x", "1 month", "1M", "1h-30m", "1,5h", "9999999999h"] {
        assert!(run(&format!("duration('{spelling}')")).starts_with("refused"), "{spelling}");
    }
    let getters = ["getFullYear()", "getMonth()", "getDate()", "getHours()", "getMinutes()"];
    let getters = getters.map(|getter| format!("t.{getter}")).join(", ");
    assert_eq!(
        run(&format!("[timestamp('2026-01-01T02:00:00+05:30')].map(t, [{getters}, string(t)])[0]")),
        r#"[2025,11,31,20,30,"2025-12-31T20:30:00Z"]"#
    );
    assert_eq!(run("at.getHours('Europe/Berlin')"), "15");
}

#[test]
fn known_types_refuse_only_what_can_never_work() {
    use Type::{Fraction, Integer, Text, Timestamp};
    let types = [("n", Integer), ("price", Fraction), ("path", Text), ("at", Timestamp)];
    for source in [
        "n == 'ok'",
        "n in ['a', 'b']",
        "n > 'ok'",
        "n * 'x'",
        "n / 0",
        "at > 5",
        "at == 'today'",
        "at + 1",
        "at * price",
        "n.startsWith('5')",
        "n.substring(1)",
        "n && true",
        "path.name",
        "path.all(c, true)",
        "at.getHours('Mars/Olympus')",
        "size(path) > 'x'",
        "timestamp('soon')",
    ] {
        assert!(run_typed(source, &types).starts_with("refused"), "{source}");
    }
    for source in [
        "n == '3' && n != null && n != '' && n in ['a', 3]",
        "path == 500 || path > 3 || path * 2 > 1",
        "path.substring(40).size() > 0",
        "at > '2026-01-01T00:00:00Z' && at > 1774396800 && at - n > duration(path)",
        "n.getHours(path) + 1 / (n - 1) + 9223372036854775807",
        "user.tags[n].name + cell.ten",
    ] {
        assert!(!run_typed(source, &types).starts_with("refused"), "{source}");
    }
}

fn assert_all_give(cases: &[(&str, &str)]) {
    cases.iter().for_each(|(source, expected)| assert_eq!(run(source), *expected, "{source}"));
}

fn assert_all_say(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert!(run(source).contains(expected), "{source}: {}", run(source));
    }
}

#[test]
fn a_time_is_written_and_read_in_any_zone() {
    assert_all_give(&[
        ("formatTime(at, '%Y-%m-%d %H:%M:%S')", r#""2026-03-25 14:05:00""#),
        ("at.formatTime('%F %R', 'Pacific/Auckland')", r#""2026-03-26 03:05""#),
        (
            "formatTime(cell.at, '%a %e %b %Z %:z', 'America/New_York')",
            r#""Wed 25 Mar EDT -04:00""#,
        ),
        ("formatTime(cell.seconds, '%T', '-00:30')", r#""13:35:00""#),
        ("['UTC', 'Asia/Kolkata'].map(zone, formatTime(at, '%R', zone))", r#"["14:05","19:35"]"#),
        ("formatTime(timestamp('9999-12-31T12:00:00Z'), '%F %T')", r#""9999-12-31 12:00:00""#),
        ("parseTime('25.03.2026 15:05', '%d.%m.%Y %H:%M', 'Europe/Berlin') == at", "true"),
        ("parseTime('26 16:05 +0200 084', '%y %R %z %j', 'Asia/Tokyo') == at", "true"),
        ("parseTime('20260325', '%Y%m%d')", r#""2026-03-25T00:00:00Z""#),
        ("[at.getHours('+05:30'), at.getDate('Pacific/Auckland')]", "[19,26]"),
    ]);
    assert_all_say(&[
        ("formatTime(at, 'yyyy-MM-dd')", "refused: the format \"yyyy-MM-dd\" has no field"),
        ("formatTime(at, '%Y %')", "refused: the format \"%Y %\" is wrong"),
        ("formatTime(at, '%F', 'Mars/Olympus')", "refused: \"Mars/Olympus\" is not in"),
        ("formatTime(at)", "refused: `formatTime` takes 2 to 3"),
        ("formatTime(at, '%F', path)", "\"/api/v1\" is not in this machine's time zones"),
        ("formatTime(at, '%F', none)", "the time zone is missing"),
        ("at.getHours(cell.blank)", "the time zone is missing"),
        ("parseTime(path, '%F')", "does not fit the format"),
        ("parseTime('2026-10-25 02:30', '%F %R', 'Europe/Berlin')", "comes twice"),
    ]);
}

#[test]
fn now_is_read_for_each_tuple_and_once_for_it() {
    let compile =
        |source| Expression::compile("set", None, source, &[], &Types::new()).ok().unwrap();
    let mut expression = compile("now() + duration('0s')");
    let before = Timestamp::now();
    let interpreted = interpret(&expression.tree, &[], &[], Use::Plain).ok();
    for result in [interpreted, expression.program.value(|_| None, Use::Plain).map(Value::from)] {
        assert!(matches!(result, Some(Value::Timestamp(now)) if now >= before), "{result:?}");
    }
    assert_eq!(run("now() == now() && now() > at - duration('3650d')"), "true");
}

#[test]
fn a_list_is_summed_exactly_and_without_its_missing_values() {
    assert_all_give(&[
        ("sum([price, price, n, none, cell.long, cell.blank])", "4.70"),
        ("[0.1, 0.2].sum()", "0.3"),
        ("[sum([]), sum([n, 9223372036854775807])]", "[0,9223372036854775810]"),
        ("[{'p': price, 'q': 3}, {'p': 2, 'q': n}].map(i, i.p * i.q).sum()", "6.30"),
        ("[sum([n, 4]) / 2, sum([n, 4]) * 3 / 2, int(sum([n, 4])) / 2]", "[3.5,10.5,3]"),
        ("sum([1 / n, 1 / n]) > 0.6", "true"),
        (
            "[min([n, price, none]), max([cell.ten, cell.nine]), user.tags.max(), min([])]",
            r#"[0.10,"10","b",null]"#,
        ),
        (
            "[coalesce(none, cell.blank, n, 4), coalesce(user.a.b, user.owes), coalesce(none.a, none)]",
            "[3,1.5,null]",
        ),
    ]);
    assert_all_say(&[
        ("sum(user.tags)", "\"a\" is not a finite number"),
        ("sum(none)", "sum"),
        ("sum([[n]])", "an item of the list is a list"),
        ("max([n, path])", "cannot be compared"),
    ]);
}

#[test]
fn json_base64_and_hashes_give_the_published_results() {
    assert_all_give(&[
        (
            "toJson({'price': price, 'at': at, 'tags': user.tags})",
            r#""{\"at\":\"2026-03-25T14:05:00Z\",\"price\":0.10,\"tags\":[\"a\",\"b\"]}""#,
        ),
        (r#"fromJson('{"a": [12345678901234567890.10, 1]}').a[0] + n"#, "12345678901234567893.10"),
        ("json.decode(json.encode(user)) == user && fromJson(none) == null", "true"),
        (
            "[base64.encode('foob'), base64.encode(b'\\xff'), base64.encode(n)]",
            r#"["Zm9vYg==","/w==","Mw=="]"#,
        ),
        ("string(base64.decode('Zm9v\\nYg')) == 'foob' && base64.decode('_w') == b'\\xff'", "true"),
        ("md5('abc')", r#""900150983cd24fb0d6963f7d28e17f72""#),
        ("'abc'.sha1()", r#""a9993e364706816aba3e25717850c26c9cd0d89d""#),
        ("sha256(b'abc')", r#""ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad""#),
        ("sha512('abc').substring(0, 16)", r#""ddaf35a193617aba""#),
        ("md5(n) == md5('3') && md5(price) == md5('0.10') && md5(none) == md5('')", "true"),
    ]);
    assert_all_say(&[
        ("fromJson(path)", "it is not JSON"),
        ("base64.decode(cell.at)", "not Base64"),
    ]);
}

#[test]
fn text_is_searched_and_cut_as_in_sql() {
    assert_all_give(&[
        (r"[regex.extract(path, r'v(\d)'), regex.extract(path, '[a-z]+')]", r#"["1","api"]"#),
        (
            "[regex.extract(path, '(/)(?<v>v.)', 2), regex.extract(path, '(/)(?<v>v.)', 'v')]",
            r#"["v1","v1"]"#,
        ),
        (
            "[regex.extract(path, 'x'), regex.extract(path, '(x)?api'), regex.extract(none, 'a')]",
            "[null,null,null]",
        ),
        ("regex.extractAll(path, '/(.)')", r#"["a","v"]"#),
        (r"regex.replace(path, '/(.)', r'$1\1\\')", r#""$1a\\pi$1v\\1""#),
        ("regex.replace(path, '/', '', 1)", r#""api/v1""#),
        ("[0, 2, 3, -1].map(i, splitIndex(path, '/', i))", r#"["","v1",null,null]"#),
        ("[path.count('/'), 'aaa'.count('aa'), count(none, 'a')]", "[2,1,0]"),
        ("[lower('É A'), path.upper(), upper('ß')]", r#"["é a","/API/V1","SS"]"#),
    ]);
    assert_all_say(&[
        ("regex.extract(path, '(a)(b)')", "refused: the pattern has 2 groups"),
        ("regex.extract(path, '(a)', 2)", "refused: the pattern has no group 2"),
        (r"regex.replace(path, 'a', r'\1')", "refused: the pattern has no group 1"),
        ("regex.extract(path, path)", "refused: `regex.extract` needs a fixed text"),
        ("path.count(none)", "the text to count is empty"),
    ]);
}
