//! A status snapshot as text for a terminal.

use crate::json;
use crate::limits::{KIB, MIB};

/// Each table's member of the snapshot, with the member for each column.
const TABLES: [(&str, &[&str]); 5] = [
    (
        "servers",
        &["name", "state", "mode", "era", "children", "calls", "errors", "toolErrors", "meanMs", "p95Ms", "runs"],
    ),
    ("children", &["pid", "server", "ageMs", "memoryBytes", "serves"]),
    ("calls", &["server", "method", "tool", "caller", "state", "pid", "ageMs"]),
    ("limits", &["name", "used", "limit"]),
    ("recent", &["agoMs", "server", "method", "tool", "caller", "outcome", "durationMs"]),
];

/// A server's or a client's text must not command the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "\u{fffd}")
}

fn time(milliseconds: u64) -> String {
    match milliseconds {
        ..10_000 => format!("{milliseconds} ms"),
        10_000..120_000 => format!("{} s", milliseconds / 1000),
        120_000..7_200_000 => format!("{} min", milliseconds / 60_000),
        _ => format!("{} h", milliseconds / 3_600_000),
    }
}

fn size(bytes: u64) -> String {
    let tenths = bytes / (MIB as u64 / 10);
    if tenths < 10 { format!("{} KiB", bytes / KIB as u64) } else { format!("{}.{} MiB", tenths / 10, tenths % 10) }
}

fn cell(row: &str, member: &str) -> String {
    let Some(value) = json::get(row, member) else { return "-".into() };
    match value.parse::<u64>() {
        Ok(number) if member.ends_with("Ms") => time(number),
        Ok(number) if member.ends_with("Bytes") || json::get(row, "isBytes") == Some("true") => size(number),
        Ok(_) | Err(_) => printable(&json::string(value).unwrap_or(value.into())).replace(['\n', '\t'], " "),
    }
}

/// Pads each column to its widest cell.
pub fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// `None` if the JSON is not a snapshot.
pub fn render(snapshot: &str) -> Option<String> {
    json::get(snapshot, "uptimeMs")?;
    let mut text = format!("tidegate {}, up for {}\n", cell(snapshot, "version"), cell(snapshot, "uptimeMs"));
    for (name, columns) in TABLES {
        let title = |member: &&str| member.trim_end_matches("Ms").trim_end_matches("Bytes").to_uppercase();
        let rows =
            json::elements(json::get(snapshot, name)?).map(|row| columns.iter().map(|it| cell(row, it)).collect());
        let rows: Vec<Vec<String>> = [columns.iter().map(title).collect()].into_iter().chain(rows).collect();
        text += &format!("\n{}{}\n", name[..1].to_uppercase(), &name[1..]);
        text += &if rows.len() > 1 { align(&rows) } else { "none\n".into() };
        if let Some(omitted) = json::at_path(snapshot, &["omitted", name]).filter(|count| *count != "0") {
            text += &format!("and {} more\n", printable(omitted));
        }
    }
    for server in json::elements(json::get(snapshot, "servers")?) {
        let name = cell(server, "name");
        if matches!(&*cell(server, "state"), "off" | "hanging" | "queued") {
            text += &format!("\nServer {name} is {}: {}\n", cell(server, "state"), cell(server, "reason"));
        }
        for tool in json::elements(json::get(server, "changedTools").unwrap_or_default()) {
            text += &format!(
                "\nServer {name} has the hidden tool {}, which {}\n",
                cell(tool, "name"),
                cell(tool, "difference")
            );
        }
        let Some(failure) = json::get(server, "lastFailure") else { continue };
        let ago = cell(failure, "agoMs");
        let reason = cell(failure, "reason");
        text += &format!("\nServer {name} last failed {ago} ago: {reason}\n");
        for line in json::elements(json::get(failure, "stderr").unwrap_or_default()).filter_map(json::string) {
            text += &format!("  | {}\n", printable(&line));
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_added_and_text_cannot_command_the_terminal() {
        let row = r#"{"ageMs":65000,"memoryBytes":1572864,"tool":"a\u001b[2J\nb"}"#;
        assert_eq!(
            ["ageMs", "memoryBytes", "tool", "pid"].map(|it| cell(row, it)),
            ["65 s", "1.5 MiB", "a\u{fffd}[2J b", "-"]
        );
        assert_eq!(render("{}"), None);
    }
}
