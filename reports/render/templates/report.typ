// Draws a `Document` of document.py. Its strings are data: none is ever evaluated as markup.
#let doc = json(bytes(sys.inputs.document))
#let (ink, soft, rule, wash, accent) = (
  "#1f2933", "#56616d", "#d5dae0", "#f3f5f7", "#1d4468",
).map(rgb)

#set document(title: doc.title + ": " + doc.period, date: none)
#set text(hyphenate: false, font: "Libertinus Serif", size: 10.5pt, fill: ink, number-type: "lining", ligatures: false)
#set par(leading: 0.5em, spacing: 0.9em)
#set block(spacing: 10pt)

#let control-characters = regex("\p{Cc}")
#let long-word = regex("[!-~\p{Latin}\p{Cyrillic}\p{Greek}]{20,}")
#let word-part = regex("[^-_/.]{1,10}[-_/.]?|.")
#let literal(words) = {
  let words = words.replace(control-characters, " ")
  if not words.contains(long-word) { return words }
  // A long name with no space would run over its neighbour.
  show long-word: word => {
    word.text.matches(word-part).map(part => box(part.text)).join()
  }
  words
}
#let with-code(words) = for (position, part) in words.split("`").enumerate() {
  if calc.odd(position) { text(font: "DejaVu Sans Mono", size: 0.8em, literal(part)) } else {
    literal(part)
  }
}
#let topic(words, fill: soft) = text(7.5pt, fill, weight: "bold", tracking: 0.5pt, upper(words))

#set page(
  paper: "a4",
  margin: (x: 18mm, top: 29mm, bottom: 18mm),
  header-ascent: 6mm,
  header: {
    let title = doc.title.clusters()
    grid(
      columns: (1fr, auto),
      column-gutter: 12pt,
      row-gutter: 5pt,
      {
        text(accent, weight: "bold", if title.len() > 44 { title.slice(0, 43).join() + "…" } else { doc.title })
        if doc.is_simulated {
          h(6pt)
          box(fill: ink, inset: (x: 3pt), outset: (y: 2pt), topic("simulated data", fill: white))
        }
      },
      strong(doc.period),
      grid.cell(colspan: 2, text(8pt, soft, doc.stamp.join(" · "))),
      grid.cell(colspan: 2, line(length: 100%, stroke: 1pt + accent)),
    )
  },
  footer: context text(8pt, soft)[#doc.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)],
)
#show heading.where(level: 1): set text(16pt)
#show heading.where(level: 1): set block(above: 6pt, below: 11pt)
#show heading.where(level: 2): set text(12pt)
#show heading.where(level: 2): set block(above: 16pt, below: 7pt)

// Hatching is drawn as lines, since viewers and printers disagree about PDF patterns.
#let patch(fill, width, height) = box(width: width, height: height, fill: rgb(fill.colour), clip: true, {
  let (gap, hatch) = (3.2pt, fill.hatch)
  let strokes(reach, ends) = for step in range(int(reach / gap) + 1) {
    let (from, to) = ends((step + 0.5) * gap)
    (curve.move(from), curve.line(to))
  }
  let parts = ()
  if hatch in ("/", "x") { parts += strokes(width + height, x => ((x, 0pt), (x - height, height))) }
  if hatch in ("\\", "x") { parts += strokes(width + height, x => ((x - height, 0pt), (x, height))) }
  if hatch in ("-", ".") { parts += strokes(height, y => ((0pt, y), (width, y))) }
  if hatch == "|" { parts += strokes(width, x => ((x, 0pt), (x, height))) }
  let pen = if hatch == "." { (thickness: 1.1pt, dash: (1.1pt, 2.1pt)) } else { (thickness: 0.5pt) }
  if parts != () { place(top + left, curve(stroke: (paint: white, ..pen), ..parts)) }
})
#let swatch(fill) = box(width: 12pt, height: 6pt, place(dy: -1pt, patch(fill, 8pt, 8pt)))

#let draw-cell(cell) = {
  if cell.bar != none {
    return layout(room => patch(cell.fill, calc.max(0.5pt, cell.bar * room.width), 6.5pt))
  }
  if cell.fill != none { swatch(cell.fill) }
  let words = literal(cell.text)
  if cell.text == "" {} else if cell.is_strong { strong(words) } else if cell.is_absent {
    text(soft, style: "italic", weight: "regular", words)
  } else { words }
  if cell.note != "" and cell.text != "" { linebreak() }
  if cell.note != "" { text(0.88em, soft, weight: "regular", literal(cell.note)) }
  for words in cell.prose {
    block(above: 5pt, below: 0pt, with-code(words))
  }
}

// It errs on the high side: even a narrow column takes more than 20 bytes a line.
#let generous-height(lines) = lines.map(line => {
  let text-lines = line.cells.map(cell => {
    (cell.text, cell.note, ..cell.prose).map(words => calc.ceil(words.len() / 20)).sum()
  })
  3mm + 4.5mm * calc.max(1, ..text-lines)
}).sum(default: 0mm)

#let draw-table(it) = {
  // A fixed column is as wide as its longest figure, and its title wraps to that.
  let fixed-ems = it.columns.enumerate().map(((position, column)) => if column.width > 0 { 0 } else {
    let cells = it.lines.map(line => line.cells.at(position))
    1.6 + 0.5 * calc.max(
      ..cells.map(cell => calc.max(cell.text.clusters().len(), 0.85 * cell.note.len())),
      ..column.title.split(" ").map(word => word.len() + 1),
      column.title.len() / 2 + 1,
    )
  })
  let wanted-ems = fixed-ems.sum() + 12 * it.columns.filter(column => column.width > 0).len()
  set text(calc.min(9.5pt, 174mm / wanted-ems), number-width: "tabular")
  let last = it.columns.len() - 1
  let drawn = table(
    columns: it.columns.zip(fixed-ems).map(((column, ems)) => if ems > 0 { ems * 1em } else { column.width * 1fr }),
    align: (x, y) => (if it.columns.at(x).is_number { right } else { left }) + (if y == 0 { bottom } else { top }),
    inset: (x, y) => (left: if x == 0 { 0pt } else if it.columns.at(x).is_number { 0.3em } else { 0.9em }, right: if x == last { 0pt } else { 0.3em }, y: 3.6pt),
    stroke: (x, y) => (
      top: if y == 0 { none } else if y == 1 or it.lines.at(y - 1).style == "sum" { 0.6pt + ink } else { 0.4pt + rule },
      bottom: if y == 0 { 0.6pt + ink } else { 0.4pt + rule },
    ),
    table.header(..it.columns.map(column => text(0.9em, soft, weight: "bold", column.title))),
    ..for line in it.lines {
      line.cells.enumerate().map(((position, cell)) => table.cell(breakable: false, {
        let body = draw-cell(cell)
        if line.style == "sum" { strong(body) } else if line.style == "detail" {
          pad(left: if position == 0 { 18pt } else { 0pt }, y: -1pt, text(0.92em, soft, body))
        } else { body }
      }))
    },
  )
  // A short table stays on one page. Measuring lays it out twice, so only doubtful ones are.
  if it.lines.len() > 20 { drawn } else if generous-height(it.lines) < 170mm {
    block(breakable: false, drawn)
  } else {
    layout(room => block(breakable: measure(drawn, width: room.width).height > 105mm, drawn))
  }
}

#let share-of(chart, value) = {
  let (low, high) = (chart.ticks.first().first(), chart.ticks.last().first())
  (value - low) / (high - low)
}
// Each drawn piece of one label's bar: its fill, and where it starts and ends, from 0 to 1.
#let pieces(chart, position) = chart.series.filter(series => series.values.at(position) != 0).map(series => {
  let (base, value) = (series.bases.at(position), series.values.at(position))
  (series.fill, ..(base, base + value).sorted().map(end => share-of(chart, end)))
})
#let grid-pen(value) = if value == 0 { 0.6pt + soft } else { 0.4pt + rule }
#let centred(x, y, words) = place(dx: x - 40pt, dy: y, box(width: 80pt, align(center, words)))

#let draw-bars(chart, width) = {
  let widest(texts) = calc.max(0pt, ..texts.map(words => measure(words).width))
  let label-width = calc.min(widest(chart.labels) + 1pt, 0.32 * width)
  let reach = width - label-width - 22pt - widest(chart.totals.map(total => total.last()))
  grid(
    columns: (label-width, reach),
    column-gutter: 6pt,
    align: (right + horizon, left + horizon),
    ..for (position, label) in chart.labels.enumerate() {
      let letters = label.clusters()
      (
        pad(y: 3pt, literal(if letters.len() > 64 { letters.slice(0, 36).join() + "…" + letters.slice(-24).join() } else { label })),
        box(width: reach, height: 19pt, {
          set align(top + left)
          if chart.ticks.first().first() < 0 or chart.totals == () {
            place(dx: reach * share-of(chart, 0), line(angle: 90deg, length: 19pt, stroke: grid-pen(0)))
          }
          for (fill, from, to) in pieces(chart, position) {
            place(dx: reach * from, dy: 3pt, patch(fill, reach * (to - from), 13pt))
          }
          if chart.totals != () {
            let (end, words) = chart.totals.at(position)
            place(dx: reach * share-of(chart, end) + 4pt, dy: 6.5pt, box(width: 100pt, words))
          }
        }),
      )
    },
  )
}

#let draw-columns(chart, width) = {
  let (height, headroom) = (98pt, 10pt)
  let margin = 6pt + calc.max(..chart.ticks.map(tick => measure(tick.last()).width))
  let slot = calc.max(1pt, width - margin - 8pt) / chart.labels.len()
  let thickness = calc.min(0.72 * slot, 60pt)
  let level(share) = headroom + height * (1 - share)
  let fits(texts) = calc.ceil((calc.max(0pt, ..texts.map(words => measure(words).width)) + 6pt) / slot)
  let (every, has-totals) = (fits(chart.labels), chart.totals != () and fits(chart.totals.map(total => total.last())) == 1)
  box(width: width, height: headroom + height + 12pt, {
    for (value, words) in chart.ticks {
      let y = level(share-of(chart, value))
      place(dx: margin, dy: y, line(length: width - margin, stroke: grid-pen(value)))
      place(dy: y - 2.5pt, box(width: margin - 4pt, align(right, words)))
    }
    for (position, label) in chart.labels.enumerate() {
      let middle = margin + slot * (position + 0.5)
      for (fill, from, to) in pieces(chart, position) {
        place(dx: middle - thickness / 2, dy: level(to), patch(fill, thickness, height * (to - from)))
      }
      if calc.rem(position, every) == 0 { centred(middle, level(0) + 5pt, label) }
      if has-totals {
        let (end, words) = chart.totals.at(position)
        centred(middle, level(share-of(chart, end)) - 9pt, words)
      }
    }
  })
}

#let draw-chart(chart) = block(breakable: false, above: 13pt, {
  set text(9pt)
  block(below: 6pt, strong(chart.title))
  if chart.has_legend {
    block(below: 6pt, chart.series.map(series => box(swatch(series.fill) + series.name)).join(h(9pt, weak: true) + " "))
  }
  layout(room => (if chart.is_horizontal { draw-bars } else { draw-columns })(chart, room.width))
})

#let draw-tiles(tiles) = {
  let across = if tiles.len() == 4 { 4 } else { 3 }
  let longest = calc.max(..tiles.map(tile => tile.value.clusters().len()))
  grid(
    columns: (1fr,) * across,
    gutter: 5pt,
    ..tiles.map(tile => grid.cell(fill: wash, inset: 9pt, stack(
      spacing: 6pt,
      topic(tile.label),
      text(calc.min(17pt, (174mm / across - 23pt) / (0.52 * longest)), weight: "bold", tile.value),
      text(9pt, soft, tile.note),
    ))),
  )
}

#let callout = block.with(width: 100%, fill: wash, stroke: (left: 2pt + accent), inset: 8pt, breakable: false)

#let draw(it) = if it.kind == "table" { draw-table(it) } else if it.kind == "chart" {
  draw-chart(it)
} else if it.kind == "tiles" { draw-tiles(it.tiles) } else if it.kind == "heading" {
  heading(level: 2, literal(it.text))
} else if it.kind == "bullets" {
  callout(topic(it.title) + v(-3pt) + text(9.5pt, list(..it.points.map(with-code))))
} else if it.kind == "text" {
  let words = with-code(it.text)
  if it.style == "callout" { callout(words) } else if it.style == "note" {
    block(above: 7pt, text(9pt, soft, words))
  } else { block(words) }
}

#let first-appendix = doc.sections.position(section => section.topic.starts-with("Appendix"))
#for (position, section) in doc.sections.enumerate() {
  if section.starts_page { pagebreak(weak: true) } else if position > 0 {
    // A section starts only where there is room for its first table or chart.
    let room = if section.blocks.all(it => it.kind == "text") { 24mm } else { 70mm }
    block(above: 30pt, below: 0pt, height: room, breakable: false)
    v(-room)
  }
  block(above: 0pt, below: 6pt, sticky: true, topic(section.topic, fill: accent))
  heading(level: 1, literal(section.finding))
  section.blocks.map(draw).join()
  // The opening pages end with links to the appendices.
  if position + 1 == first-appendix {
    block(above: 12pt, text(8.5pt, soft, context {
      let starts = query(heading.where(level: 1)).map(each => each.location())
      doc.sections.zip(starts).slice(first-appendix).map(((appendix, start)) => {
        link(start, box(appendix.topic + ", p. " + str(start.page())))
      }).join(" · ")
    }))
  }
}
