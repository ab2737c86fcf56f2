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
      - auto: "0*.ipynb"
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
