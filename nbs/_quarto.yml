project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    toc-location: body
    toc-depth: 2
    tbl-colwidths: false
    code-overflow: wrap
    html-math-method: mathml # Needs no script from another site
    lightbox: true
    grid:
      body-width: 1000px
      margin-width: 0px # Tables and code need the room

website:
  title: fairtab
  page-navigation: true
  sidebar:
    style: floating
    search: true
    collapse-level: 1
    contents:
      - index.ipynb
      - 00_data.ipynb
      - 00_evaluation.ipynb
      - 00_zeroshot.ipynb
      - 01_fairprompt.ipynb
      - 02_softprompt.ipynb
      - 03_fewshot.ipynb
      - 04_selfrefine.ipynb
      - 05_baselines.ipynb
      - 07_results.ipynb
      - 06_thresholds.ipynb
      - 10_prior.ipynb
      - 08_your_table.ipynb
      - 09_instructions.ipynb
      - 11_how_many_rows.ipynb
      - section: Manual
        contents:
          - docs/your-table.md
          - docs/parameters.md
          - docs/models.md
          - docs/methods.md
          - docs/prior.md
          - docs/paper.md
          - docs/study.md
          - docs/cluster.md
          - docs/records.md
          - docs/performance.md
          - docs/extending.md
          - docs/CHANGELOG.md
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
