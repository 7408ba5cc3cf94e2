use fastrand::Rng;
use storm_runtime::testing::BoltHarness;
use storm_runtime::{ToValue, Value};

use crate::MapOptions;
use crate::expression::{Expression, interpret};
use crate::kind::{Type, Types, Use};
use crate::record::json;
use crate::transform::map::Map;

/// Each field with the type that it may be declared to have, and the sort of its usual values.
const FIELDS: [(&str, Type, char); 11] = [
    ("i", Type::Integer, 'I'),
    ("j", Type::Total, 'I'),
    ("d", Type::Fraction, 'D'),
    ("e", Type::Number, 'D'),
    ("f", Type::Fraction, 'F'),
    ("cell", Type::Text, 'C'),
    ("word", Type::Text, 'W'),
    ("at", Type::Timestamp, 'T'),
    ("user", Type::Map, 'M'),
    ("list", Type::List, 'L'),
    ("zone", Type::Text, 'Z'),
];

// The choices in each of these lists are separated by semicolons.
const INTEGERS: &str = "0;1;-1;2;3;7;10;100;-60;1774447500;9007199254740993;9223372036854775807;\
    -9223372036854775808";
const DECIMALS: &str = "0;0.00;-0.0;1;1.0;1.00000;1.00000000;0.5;-0.005;19.90;3;-7.25;1e3;1.5E-2;\
    0.0000000000000000000000000000000000001;99999999999999999999999999999999999999;\
    9999999999999999999999999999.5;170141183460469231731687303715884105728";
const FLOATS: &str = "0.0;-0.0;1.0;0.1;-2.5;0.908;100.0;1e-5;1e-20;1e15;1e300;0.30000000000000004;\
    9007199254740992.0;9223372036854775808.0;NaN;inf";
const CELLS: &str = "0;5;9;10;-3;007;+4; 12 ;1.5;1.50;.5;5.;00.00;-0.0;1e3;9,000.00;1,234;;N/A;\
    1774447500;99999999999999999999";
const WORDS: &str = ";a;paid;JP; Été ;a/b/é;/;true;No;N/A;9:30;$5;2026-03-25;2026-03-25 14:05:00;\
    2026-03-25T14:05:00Z;2026-03-25T16:05:00+02:00;2026-03-25T14:05:00.000000001Z;\
    2016-12-31T23:59:60Z;n;1h;Zm9vYg;{\"n\":1.50};[1e2,-0.0];ΑΣ ß";
const TIMES: &str = "2026-03-25T14:05:00Z;2024-12-31T23:59:59.999999Z;1969-12-31T23:59:59.5Z;\
    0001-01-01T00:00:00Z;9999-12-30T20:00:00Z;9999-12-31T23:00:00Z;2026-10-25T00:59:59.999Z;\
    1883-11-18T16:59:59.5Z;-000001-06-01T00:00:00Z";
const MAPS: &str =
    r#"{};[1];{"n":2,"s":"a"};{"n":"1.50","s":null,"m":{"n":0.25}};{"m":[1]};{"1.0":1e2}"#;
const LISTS: &str = r#"[];[1,2,3];[1.50,-2,null];["a","paid",null];["5","0.25",""];[-0.0,1e2];[[1],{"n":2}];[{"n":2},{"n":0.5}];[true];[9223372036854775807,1]"#;
const ZONES: &str = "UTC;Europe/Berlin;America/New_York;asia/kathmandu;+14:00;-00:30;;Nowhere";

/// The forms of an expression of each sort, in which `<N>` stands for one of the sort `N`.
const NUMBER_FORMS: &str = "(<N> + <N>);(<N> - <N>);(<N> * <N>);(<N> / <N>);(<N> % <N>);\
    (<N> + <N>);(<N> - <N>);(<N> * <N>);(<N> / <N>);(<N> / <N>);-(<N>);int(<N>);double(<N>);\
    decimal(<N>);round(<N>);round(<N>, 2);round(<N>, j);(<B> ? <N> : <N>);size(<S>);<S>.size();\
    <S>.indexOf(<S>);<S>.lastIndexOf(<S>);int(<T>);<T>.<G>();<T>.<G>();<T>.<G>(<Z>);\
    <T>.<G>(<Z>);sum(<L>);<L>.sum();min(<L>);max(<L>);size(<L>);<L>[j];<L>[0];user[<S>];size(<Y>);\
    <S>.count(<S>);<S>.count('/');<S>.indexOf(<S>, j);<S>.lastIndexOf(<S>, j);coalesce(<N>, <N>);\
    coalesce(user.m.n, <A>, 1);fromJson(<S>);fromJson(toJson(<A>));{'a': <N>, 'b': <A>}.a";
const TEXT_FORMS: &str = "(<S> + <S>);(<S> + <N>);(<N> + <S>);(<S> + <B>);string(<N>);string(<B>);\
    string(<T>);<S>.trim();<S>.lowerAscii();<S>.upperAscii();<S>.substring(j);<S>.substring(1, j);\
    <S>.replace(<S>, <S>);<S>.split('/')[j];<S>.split(<S>)[0];(<B> ? <S> : <S>);lower(<S>);\
    <S>.upper();<S>.charAt(j);splitIndex(<S>, '/', j);splitIndex(<S>, <S>, 1);<L>.join();<L>.join(<S>);\
    formatTime(<T>, <F>);formatTime(<T>, <F>, <Z>);<T>.formatTime(<F>, <Z>);(<S> + <T>);md5(<A>);\
    sha1(<S>);sha256(<Y>);sha512(<N>);base64.encode(<A>);string(<Y>);toJson(<A>);toJson(<L>);\
    toJson({'a': <A>, 'b': user});regex.extract(<S>, '([a-z])|/');regex.extract(<S>, '(.)(.)', 0);\
    regex.replace(<S>, '(a)|b*', r'\\1\\0');regex.replace(<S>, '.', <S>, j);coalesce(<S>, <S>)";
const LIST_FORMS: &str = "[<N>, <N>];[<A>, <A>, <A>];[<S>];<S>.split('/');regex.extractAll(<S>, '[0-9]*');\
    <L>.map(x, x * <N>);<L>.map(x, x / <N>);<L>.map(x, x.n);<L>.map(x, x != null, [x, <A>]);\
    <L>.filter(x, x <R> <A>);<L>.map(x, <L>.filter(x, <B>).size() + x);<L>.map(x, sum(<L>.map(y, y + x)))";
const BYTES_FORMS: &str = "bytes(<S>);base64.decode(<S>);base64.decode(base64.encode(<S>))";
const BOOLEAN_FORMS: &str = "(<N> <R> <N>);(<N> <R> <N>);(<N> <R> <N>);(<S> <R> <S>);(<S> <R> <S>);\
    (<S> <R> <N>);(<T> <R> <T>);(<T> <R> <S>);(<P> <R> <P>);(<B> <R> <B>);(<A> <R> <A>);\
    (<A> == null);(user != null);(<B> && <B>);(<B> || <B>);!(<B>);bool(<B>);(<N> in [1, 0.5, '7']);\
    (<S> in ['a', 'paid', null, 5]);<S>.contains(<S>);<S>.startsWith(<S>);<S>.endsWith(<S>);\
    <S>.matches('^[a-z]+$');has(user.n);has(user.m.n);(<B> || [<N>].all(x, x > 1));\
    (<A> in <L>);(<N> in <L>);(<S> in user);(<S> in {'a': 1, '5': 2});<L>.exists(x, x <R> <A>);\
    <L>.all(x, x <R> <N>);<L>.exists_one(x, x == 1);(<Y> <R> <Y>);(<Y> <R> <A>);(<L> == <L>)";
const TIME_FORMS: &str = "(<T> + <P>);(<T> - <P>);(<P> + <T>);timestamp(<A>);timestamp(<S>);\
    parseTime(<S>, '%F');parseTime(formatTime(<T>, '%F %T'), '%F %T', <Z>)";
const DURATION_FORMS: &str = "(<T> - <T>);(<P> + <P>);(<P> - <P>);duration(<S>)";
const FORMATS: &str = "'%Y-%m-%d';'%F %T é';'%H:%M %S%R';'%j %Z %z %.3f %%';'%s';word";
const GETTERS: &str = "getFullYear;getMonth;getDate;getDayOfMonth;getDayOfYear;getDayOfWeek;\
    getHours;getMinutes;getSeconds;getMilliseconds";

fn pick(rng: &mut Rng, choices: &'static str) -> &'static str {
    rng.choice(choices.split(';').collect::<Vec<_>>()).unwrap()
}

fn source(rng: &mut Rng, sort: char, depth: u32) -> String {
    let (leaves, forms) = match sort {
        'G' => return pick(rng, GETTERS).into(),
        'F' => return pick(rng, FORMATS).into(),
        'Z' => return pick(rng, "zone;zone;'Europe/Berlin';'-08:00'").into(),
        'R' => return pick(rng, "==;!=;==;<;<=;>;>=").into(),
        _ if sort == 'A' || rng.u8(..30) == 0 => {
            let sort = rng.choice(['N', 'N', 'N', 'S', 'B', 'B', 'T', 'P', 'S', 'L', 'Y']).unwrap();
            return source(rng, sort, depth);
        }
        'N' => (
            "i;j;d;e;f;cell;i;j;d;e;f;cell;user.n;user['m'].n;0;2;-3;100;0.5;1.0;decimal('1.10')",
            NUMBER_FORMS,
        ),
        'S' => ("word;cell;word;cell;user.s;'';'a';'paid';'5';'2026-03-25T14:05:00Z'", TEXT_FORMS),
        'B' => ("true;false;word;(i > 0);(word == 'paid')", BOOLEAN_FORMS),
        'L' => ("list;list;list;[];[1, 2.5];['a', '5']", LIST_FORMS),
        'Y' => ("b'a';bytes(word)", BYTES_FORMS),
        'T' => ("at;at;at;word;timestamp('2026-03-25T14:05:00Z')", TIME_FORMS),
        _ => {
            ("duration('1h');duration('-1.5s');duration('1ns');duration('100000d')", DURATION_FORMS)
        }
    };
    if depth == 0 {
        return pick(rng, leaves).into();
    }
    let mut parts = pick(rng, forms).split('<');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (sort, rest) = part.split_once('>').unwrap();
        let depth = rng.u32(..depth);
        text += &source(rng, sort.parse().unwrap(), depth);
        text += rest;
    }
    text
}

fn value(rng: &mut Rng, sort: char) -> Value {
    let digits = |rng: &mut Rng| {
        let size = 10i128.pow(rng.u32(1..24));
        format!("{}.{}", rng.i128(-size..size), rng.u32(..1000))
    };
    match sort {
        _ if rng.u8(..10) == 0 => {
            let sort = rng.choice("IDFCWTML?".chars().collect::<Vec<_>>()).unwrap();
            value(rng, sort)
        }
        'I' if rng.bool() => Value::Int(rng.i64(-2..9)),
        'I' => Value::Int(pick(rng, INTEGERS).parse().unwrap()),
        'D' if rng.bool() => Value::Decimal(digits(rng).parse().unwrap()),
        'D' => Value::Decimal(pick(rng, DECIMALS).parse().unwrap()),
        'F' if rng.bool() => Value::Float(digits(rng).parse().unwrap()),
        'F' => Value::Float(pick(rng, FLOATS).parse().unwrap()),
        'C' => pick(rng, CELLS).into(),
        'W' if rng.u8(..50) == 0 => "a/".repeat(rng.usize(1000..5000)).into(),
        'W' => pick(rng, WORDS).into(),
        'T' => Value::Timestamp(pick(rng, TIMES).parse().unwrap()),
        'L' => json::value(pick(rng, LISTS)).unwrap(),
        'Z' => pick(rng, ZONES).into(),
        'M' => json::value(pick(rng, MAPS)).unwrap(),
        _ => rng.choice([Value::Null, Value::Null, true.into(), Value::Bytes(vec![b'a'])]).unwrap(),
    }
}

fn compile(source: &str, types: &Types) -> Option<Expression> {
    Expression::compile("set", None, source, &FIELDS.map(|(name, ..)| name.into()), types).ok()
}

/// Runs an expression both ways. Returns whether the interpreter and the compiled code had a result.
fn compare(expression: &mut Expression, values: &[Value], source: &str) -> (bool, bool) {
    let values: Vec<_> = values.iter().map(Value::to_value_ref).collect();
    let expected = interpret(&expression.tree, &expression.patterns, &values, expression.used);
    let value =
        expression.program.value(|at| values.get(at).copied(), expression.used).map(Value::from);
    let holds = expression.program.holds(|at| values.get(at).copied()).map(Value::Bool);
    for result in value.iter().chain(&holds) {
        // Unlike equality, this tells `1.0` from `1.00`, and takes NaN for NaN.
        let result = format!("{:?}", Ok::<_, String>(result));
        assert_eq!(result, format!("{expected:?}"), "{source} on {values:?}");
    }
    (expected.is_ok(), value.is_some())
}

/// `EXPRESSION_SEEDS` sets how many expressions are generated.
#[test]
fn compiled_code_gives_the_interpreters_results() {
    let seeds = std::env::var("EXPRESSION_SEEDS").map_or(500, |count| count.parse().unwrap());
    let mut results = 0;
    let mut compiled_results = 0;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let depth = rng.u32(1..4);
        let source = source(rng, 'A', depth);
        let typed = FIELDS.iter().filter(|_| rng.bool());
        let types = typed.map(|&(name, kind, _)| (name.into(), kind)).collect();
        let Some(expression) = compile(&source, &types) else { continue };
        let used = rng.choice([Use::Plain, Use::Compared, Use::Fractional]).unwrap();
        let mut expression = expression.used_as(used);
        for _ in 0..50 {
            let values = FIELDS.map(|(.., sort)| value(rng, sort));
            let (interpreted, compiled) =
                compare(&mut expression, &values, &format!("seed {seed}: {source}"));
            results += u32::from(interpreted);
            compiled_results += u32::from(compiled);
        }
    }
    println!("the compiled code gave {compiled_results} of {results} results");
    assert!(compiled_results > results / 4 * 3);
}

#[test]
fn arithmetic_in_128_bits_keeps_the_digits_and_the_scale_of_long_arithmetic() {
    let rng = &mut Rng::with_seed(1);
    for source in ["d + e", "d - e", "d * e", "d / e", "d % e", "d * f", "round(d, j)", "d < e"] {
        let mut expression = compile(source, &Types::new()).unwrap();
        let rows = (0..1000).map(|_| FIELDS.map(|(.., sort)| value(rng, sort)));
        let compiled = rows.filter(|values| compare(&mut expression, values, source).1).count();
        assert!(compiled > 250, "{source}: {compiled}");
    }
}

#[test]
fn usual_expressions_need_no_interpreter() {
    let values = [
        Value::Int(503),
        Value::Int(2),
        Value::Decimal("19.90".parse().unwrap()),
        Value::Null,
        Value::Float(0.25),
        "12".into(),
        "/api/v1".into(),
        Value::Timestamp("2026-03-25T14:05:00Z".parse().unwrap()),
        json::value(r#"{"name":"Ann"}"#).unwrap(),
        json::value(r#"[{"price":1.50,"n":2},{"price":3,"n":1}]"#).unwrap(),
        "Asia/Tokyo".into(),
    ];
    for source in [
        "word == 'paid' && cell != 'JP' || i in [500, 503]",
        "d * j + d * 0.908 - cell",
        "round(d / 3, 2) > f && j / i < 0.05 && i / 100 == 5 && i % 123 != 0",
        "e == null ? user.name.lowerAscii() + '-' + i : word",
        "word.matches('^/api') && word.split('/')[2].startsWith('v')",
        "(at + duration('1h')).getHours() >= 8 && at > '2026-01-01T00:00:00Z'",
        "[i].all(x, x > j) && list.exists(x, x.n == 2) && list[1].n in [j, 1] && 'name' in user",
        "list.filter(x, x.n > 0).map(x, x.price * x.n).sum() / size(list)",
        "formatTime(at, '%Y-%m-%d', zone) + formatTime(at, '%b') + at.getHours(zone)",
        "parseTime(cell + '.03.2026', '%d.%m.%Y') > at",
        "lower(word) == 'a' ? '0' : regex.extract(word, '(&|^)/api/([^&]*)', 2)",
        "regex.replace(word, '[0-9]', '#') + splitIndex(word, '/', 1) + word.count('/')",
        "md5(word) + sha256(i) + string(base64.decode(base64.encode(word)))",
        "fromJson(toJson({'id': i, 'user': user})).user",
        "coalesce(user.nick, e, user.name)",
    ] {
        let mut expression = compile(source, &Types::new()).unwrap();
        assert_eq!(compare(&mut expression, &values, source), (true, true), "{source}");
    }
}

#[test]
fn a_map_inside_a_batch_is_read_in_place() {
    let inner = json::value(r#"{"list":[1,[null,"x"],{"k":true}],"n":7}"#).unwrap();
    let entries = [
        ("a", Value::Null),
        ("b", true.into()),
        ("c", Value::Int(-3)),
        ("d", Value::Float(0.5)),
        ("e", Value::Decimal("1.50".parse().unwrap())),
        ("f", Value::Timestamp("2026-03-25T14:05:00Z".parse().unwrap())),
        ("g", Value::Bytes(vec![0, 9])),
        ("h", inner),
        ("i", "é".into()),
    ];
    let mut options = MapOptions::default();
    options.keep = Some(Vec::new());
    options.set.extend(entries.iter().map(|(key, _)| (key.to_string(), format!("value.{key}"))));
    options.set.insert("j".into(), "has(value.z) || has(value.h.z) ? 0 : value.h.n".into());
    options.set.insert("k".into(), "size(value) + size(value.h.list) + value.h.list[0]".into());
    let outputs: Vec<_> = options.set.keys().cloned().collect();
    let mut map = BoltHarness::new(move || Map::new(options.clone())).outputs(outputs);
    let mut expected: Vec<_> = entries.iter().map(|(_, value)| value.clone()).collect();
    expected.extend([Value::Int(7), Value::Int(13)]);
    map.execute([Value::Map(entries.map(|(key, value)| (key.into(), value)).into())]);
    assert_eq!(map.drain(), [expected]);
}
