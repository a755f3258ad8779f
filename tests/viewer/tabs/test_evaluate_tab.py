from tests.viewer.gui import click, require_gui, wait_until, words

require_gui()


from napari_emmil.evaluation.record import read_evaluation


def click_cell(matrix, row, column):
    centre = matrix.visualItemRect(matrix.item(row, column + 1)).center()
    click(matrix.viewport(), (centre.x(), centre.y()))


def test_from_the_train_tabs_table_to_a_confusion_cells_slide(panel, trained, tmp_path):
    session, train, tab = panel.session, panel.tab("Train"), panel.show_tab("Evaluate")
    train.labels.value, train.slides.value = trained.labels, trained.slides
    wait_until(lambda: train.session.plan and tab.start.isVisible())
    out = session.study.folder / "evaluations" / "evaluation-1"
    click(tab.start)
    click(tab.status.stop)
    wait_until(lambda: session.evaluating is None)
    assert (session.error, tab.folder) == ("", None)
    click(tab.start)
    wait_until(lambda: session.evaluating is None)
    assert "'mixed' has 4" in session.error

    tab.form.kind.setCurrentIndex(1)
    assert not tab.start.isEnabled()
    session.use_run(trained.run)
    click(tab.start)
    wait_until(lambda: session.evaluating is None)
    assert not session.error
    wait_until(lambda: tab.folder)

    evaluation = read_evaluation(out)
    scoring, confusion = evaluation.scorings[0], tab.results.confusion
    assert f"{scoring.groups[0].figures['auroc'].value:.3f}" in words(tab.results)
    assert "Overlap with the training data" in words(tab.results)
    cells = scoring.confusion[1]
    column = max(range(3), key=lambda place: len(cells[place]))
    click_cell(confusion.matrix, 1, column)
    listed = [confusion.slides.item(row).text().split(" (")[0] for row in range(confusion.slides.count())]
    assert sorted(listed) == [item.name for item in cells[column]]
    assert session.slide.name == listed[0]
    second = confusion.slides.visualItemRect(confusion.slides.item(1)).center()
    click(confusion.slides.viewport(), (second.x(), second.y()))
    assert session.slide.name == listed[1]

    session.blinded = True
    click_cell(confusion.matrix, 1, column)
    assert not confusion.slides.isVisible()

    tab.load(tmp_path)
    wait_until(lambda: "not a finished evaluation" in session.error)
    tab.folder = None
    tab.load(out)
    wait_until(lambda: tab.folder)
