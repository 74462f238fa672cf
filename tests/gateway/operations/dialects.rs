//! The files under `tests/samples/` say the same thing in each client's way: a local server `orchard`, and
//! mostly a remote one, `weather`.

use super::servers::*;
use crate::remotes::mock::{Mock, Speaks};
use crate::support::setup::fixture_path;
use crate::support::*;
use std::path::Path;
use std::{fs, os};

const WEATHER_KEY: &str = "key-of-weather";

type Save = fn(&str) -> String;

/// The ways in which editors and people save a file again.
const FORMS: [(&str, Save); 4] = [
    ("as it is", str::to_owned),
    ("by Notepad", |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"))),
    ("with tabs and blank lines", |text| format!("\n{}\n", text.replace("  ", "\t").replace('\n', " \n\n"))),
    ("with comments, trailing commas and escapes", |text| {
        let text = text.replace("field\"]", "field\",]").replace(",\n", ", // \"why\" {\n").replace('â', "\\u00e2");
        format!("/* Ours,\n * not theirs. */\n{text}// The end")
    }),
];

#[derive(Default)]
struct Expected {
    weather: Option<Speaks>,
    hides_run: bool,
}

fn sample(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(path)).unwrap()
}

fn assert_sample_is_served(path: &str, expected: &Expected) {
    for (index, (form, save)) in FORMS.into_iter().enumerate() {
        println!("saved {form}");
        let project = tempfile::tempdir().unwrap();
        let (home, file) = (project.path(), project.path().join(path.split_once('/').unwrap().1));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::create_dir(home.join("bin")).unwrap();
        os::unix::fs::symlink(fixture_path(), home.join("bin/orchard-mcp")).unwrap();
        // The last form is for JSON alone.
        let save_text = FORMS[index % (FORMS.len() - 1)].1;
        let text = match path.rsplit_once('.').unwrap().1 {
            "json" => save(&sample(path)),
            // YAML forbids tabs.
            "yaml" => save_text(&sample(path)).replace('\t', "  "),
            _ => save_text(&sample(path)),
        };
        fs::write(&file, text).unwrap();
        fs::write(home.join("orchard.env"), save_text(&sample("orchard.env"))).unwrap();
        fs::write(home.join("weather.key"), save_text(&format!("{WEATHER_KEY}\n"))).unwrap();

        let weather = Mock::start(expected.weather.unwrap_or(Speaks::Legacy));
        let variables = [
            ("HOME", &*home.to_string_lossy()),
            ("PATH", &format!("{}/bin", home.display())),
            ("PLOT", "north"),
            ("WEATHER_URL", &weather.url()),
            ("WEATHER_KEY", WEATHER_KEY),
            ("TIDEGATE_INPUT_WEATHER_KEY", WEATHER_KEY),
        ];
        let setup = listening().arguments(["--config", &file.to_string_lossy()]);
        let gateway = variables.iter().fold(setup, |setup, (name, value)| setup.variable(name, value)).start();

        let orchard = description(&post_to(&gateway, "orchard", ""), &["VARIETY"]);
        assert_eq!(orchard["argv"], json!(["--plot", "north field"]));
        assert_eq!(orchard["variables"]["VARIETY"], "Pâte d'or");
        let list = post_to(&gateway, "orchard", list_tools(1)).reply();
        assert_eq!(tool_names(&list).contains(&"run"), !expected.hides_run);
        assert_eq!(post_to(&gateway, "cellar", list_tools(1)).status(), 404);
        if expected.weather.is_some() {
            assert_eq!(echoed(&post_to(&gateway, "weather", echo(1, "rain")).reply()), "rain");
            assert!(weather.requests().iter().all(|request| request.header("X-Key") == Some(WEATHER_KEY)));
        }
    }
}

macro_rules! samples {
    ($($name:ident: $path:literal $(, $field:ident: $value:expr)*;)*) => {$(
        #[test]
        fn $name() {
            let expected = Expected::default();
            $(let expected = Expected { $field: $value.into(), ..expected };)*
            assert_sample_is_served($path, &expected);
        }
    )*};
}

samples! {
    claude_desktop: "claude-desktop/claude_desktop_config.json";
    claude_code: "claude-code/.mcp.json", weather: Speaks::Legacy;
    claude_code_user: "claude-code-user/.claude.json", weather: Speaks::Sse;
    claude_plugin: "claude-plugin/.mcp.json";
    cursor: "cursor/.cursor/mcp.json", weather: Speaks::Legacy;
    vscode: "vscode/.vscode/mcp.json", weather: Speaks::Legacy;
    vscode_settings: "vscode-settings/settings.json";
    cline: "cline/cline_mcp_settings.json", weather: Speaks::Sse;
    roo: "roo/mcp_settings.json", weather: Speaks::Legacy, hides_run: true;
    windsurf: "windsurf/mcp_config.json", weather: Speaks::Legacy;
    gemini: "gemini/.gemini/settings.json", weather: Speaks::Legacy, hides_run: true;
    sparfenyuk: "sparfenyuk/servers.json";
    zed: "zed/.zed/settings.json", weather: Speaks::Legacy;
    zed_early: "zed-early/settings.json";
    opencode: "opencode/opencode.json", weather: Speaks::Legacy;
    tbxark: "tbxark/config.json", weather: Speaks::Legacy, hides_run: true;
}

#[cfg(feature = "toml")]
samples! {
    codex: "codex/.codex/config.toml", weather: Speaks::Legacy, hides_run: true;
}

#[cfg(feature = "yaml")]
samples! {
    continue_block: "continue/.continue/mcpServers/farm.yaml", weather: Speaks::Legacy;
    goose: "goose/config.yaml", weather: Speaks::Legacy, hides_run: true;
}
