project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    code-overflow: wrap
    html-math-method: mathml # Needs no script from another site
    lightbox: true
    grid:
      body-width: 1000px

website:
  title: fairtab
  page-navigation: true
  sidebar:
    style: floating
    search: true
    collapse-level: 1
    contents:
      - index.ipynb
      - 07_results.ipynb
      - 11_how_many_rows.ipynb
      - 08_your_table.ipynb
      - section: Methods
        contents:
          - auto: "0[0-69]_*.ipynb"
          - auto: "1[02-9]_*.ipynb"
      - section: Manual
        contents: docs/*.md
      - section: Core
        contents: core/*.ipynb
      - section: Data
        contents: data/*.ipynb
      - section: Models
        contents: models/*.ipynb
      - section: Evaluation
        contents: evaluation/*.ipynb
      - section: Running
        contents: running/*.ipynb
      - section: The study
        contents: study/*.ipynb
      - section: A user's table
        contents: table/*.ipynb
      - cli.ipynb
