//! The page's files. They hold nothing of a cluster, so anyone who reaches the port may have them.

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "style/base.css",
    "style/figures.css",
    "style/views.css",
    "theme.js",
    "main.js",
    "dom.js",
    "feed.js",
    "frame.js",
    "route.js",
    "session.js",
    "words.js",
    "parts/behind.js",
    "parts/causes.js",
    "parts/difference.js",
    "parts/state.js",
    "parts/tree.js",
    "views/charts.js",
    "views/history.js",
    "views/object.js",
    "views/overview.js",
    "views/workloads.js",
];

/// The media type and the text.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_names_no_other_host_and_parses_no_markup() {
        for (name, text) in FILES {
            let text = text.replace("http://www.w3.org/2000/svg", "");
            for word in ["http:", "https:", "innerHTML", "outerHTML", "insertAdjacentHTML", "DOMParser", "eval("] {
                assert!(!text.contains(word), "{name} has {word}");
            }
        }
    }
}
