"""The foot of every tab: what is running, Stop, and the latest error."""

from qtpy.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from napari_emmil.viewer.session.jobs import Job, Priority
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.widgets.controls import button, duration, label, row, show_text, tooltip
from napari_emmil.viewer.widgets.remedies import in_window_words

_LONGEST_ERROR = 600  # characters; the tooltip has the rest
_STEPS = 40  # and no animation: each step repaints the window, which with no GPU slows the work


class Status(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.doing, self.error = label(), label(style="warning")
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setMaximum(_STEPS)
        self.bar.setFixedHeight(10)
        self.stop = button("Stop", "Stop this work. What is finished is kept.", self._stop)
        dismiss = button("OK", "Dismiss this message.", lambda: setattr(session, "error", ""))
        dismiss.setFixedWidth(36)
        self._progress, self._failure = row(self.bar, self.stop), row(self.error, dismiss)
        start = button(
            "Start a study…", "Save them in a new study.", lambda: session.study_wanted.emit("", None)
        )
        start.setFixedWidth(start.sizeHint().width() + 10)
        self._unsaved = row(
            label("What you entered is not saved yet: it needs a study.", style="warning"), start
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(8, 0, 8, 4)
        layout.setSpacing(2)
        for widget in (self._unsaved, self._failure, self.doing, self._progress):
            layout.addWidget(widget)

    def refresh(self) -> None:
        error, running = in_window_words(self._session.error), self._session.jobs.running
        self.error.setText(error[:_LONGEST_ERROR] + "…" * (len(error) > _LONGEST_ERROR))
        self.error.setToolTip(tooltip(error[: 5 * _LONGEST_ERROR]))
        self._unsaved.setVisible(bool(self._session.unsaved))
        self._failure.setVisible(bool(error))
        self._progress.setVisible(bool(running))
        show_text(self.doing, "\n".join(map(self._describe, running)))
        progress = running[0].progress if running else None
        self.bar.setValue(round(_STEPS * progress.done / (progress.total or 1)) if progress else 0)

    def _describe(self, job: Job) -> str:
        waiting = len(self._session.jobs.waiting[job.priority])
        title = f"{job.title} ({waiting:,} more to go)" if waiting else job.title
        if job.stopping or not job.progress:
            return f"{title}\n{'Stopping' if job.stopping else 'Starting'}…"
        left = job.seconds_left
        return f"{title}\n{job.progress.stage}" + (f": about {duration(left)} left" if left else "…")

    def _stop(self) -> None:
        jobs = self._session.jobs
        for job in jobs.running[:1]:
            if job.priority == Priority.BACKGROUND:
                jobs.stop_all(job.priority)
            else:
                jobs.stop(job)
