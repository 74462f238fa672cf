//! One spelling for values that mean the same, and that spelling laid out on lines.

use super::walk::{elements, is_object, members};

/// With the members of each object in the order of their keys. `value` has been through `respell`, and `rearranged` may
/// give any member another value, or none. `None` if it nests deeper than `depth`.
pub fn sorted(value: &str, depth: usize, rearranged: &dyn Fn(usize, &str, String) -> Option<String>) -> Option<String> {
    let inner = |value| sorted(value, depth.checked_sub(1)?, rearranged);
    if is_object(value) {
        let mut parts = members(value).map(|it| Some((it.key, inner(it.value)?))).collect::<Option<Vec<_>>>()?;
        parts.sort_by_key(|(key, _)| *key);
        let spell = |(key, value)| Some(format!("{key}:{}", rearranged(depth, key, value)?));
        return Some(format!("{{{}}}", parts.into_iter().filter_map(spell).collect::<Vec<_>>().join(",")));
    }
    if value.starts_with('[') {
        return Some(format!("[{}]", elements(value).map(inner).collect::<Option<Vec<_>>>()?.join(",")));
    }
    let fraction = value.parse::<f64>().ok().filter(|it| it.is_finite() && value.contains(['.', 'e', 'E']));
    Some(fraction.map_or_else(|| value.into(), |number| number.to_string()))
}

/// Appends `value`, whose depth is known to be small, with one member or element on each line.
pub fn push_indented(out: &mut String, value: &str, indent: usize) {
    let keyed = members(value).map(|member| (format!("{}: ", member.key), member.value));
    let mut parts = keyed.chain(elements(value).map(|element| (String::new(), element))).peekable();
    if parts.peek().is_none() {
        return out.push_str(value);
    }
    for (index, (key, part)) in parts.enumerate() {
        out.extend([if index == 0 { &value[..1] } else { "," }, "\n", &" ".repeat(indent + 2), &key]);
        push_indented(out, part, indent + 2);
    }
    out.extend(["\n", &" ".repeat(indent), &value[value.len() - 1..]]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_the_spelling_of_numbers_do_not_count_and_depth_is_bounded() {
        let sorted = |value, depth| sorted(value, depth, &|_, _, value| Some(value));
        let value = r#"{"b":[1.0,2e1,0.10,12345678901234567890],"a":{}}"#;
        assert_eq!(sorted(value, 2).unwrap(), r#"{"a":{},"b":[1,20,0.1,12345678901234567890]}"#);
        assert_eq!(sorted(value, 1), None);
        let mut text = String::new();
        push_indented(&mut text, r#"{"a":[1,{}],"b":"{"}"#, 0);
        assert_eq!(text, "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": \"{\"\n}");
    }
}
