//! Reads a picture file: scales it, and says how what is shown differs from the file.

use pictures::Fitted;

use super::{Picture, Reading};

pub(super) fn read(bytes: &[u8]) -> Result<Reading, String> {
    let Fitted { original, shown, parts, may_have_more } = pictures::fit(bytes).map_err(|error| format!("{error}."))?;
    let mut note = format!("The picture has {original} pixels");
    if shown != original {
        note += &format!(", and is shown at {shown}");
    }
    if parts.len() > 1 {
        note += &format!(", in {} parts that overlap a little", parts.len());
    }
    note += if may_have_more { ". If it has more frames or pages, only the first is shown." } else { "." };
    let pictures = parts.into_iter().map(|bytes| Picture { bytes, ..Picture::default() }).collect();
    Ok(Reading { notes: vec![note], pictures, ..Reading::default() })
}
