"""Windows: a task in Task Scheduler. A task has no environment or log of its own, so it runs a batch file."""

from html import escape

from pi_memory._scheduler.job import DESCRIPTION, HOUR, DailyJob
from pi_memory._scheduler.steps import DeleteFile, RunCommand, SchedulerStep, WriteFile
from pi_memory._workspace.windows import batch_word

_TASK, _BATCH, _DEFINITION = "PiMemoryMaintenance", "maintenance.cmd", "maintenance.xml"


def install(job: DailyJob) -> list[SchedulerStep]:
    """The steps that write the batch file and register a task that runs it."""
    definition = job.folder.local / _DEFINITION
    return [
        WriteFile(job.folder.local / _BATCH, _batch(job)),
        WriteFile(definition, _definition(job), "utf-16"),
        RunCommand(("schtasks", "/Create", "/TN", _TASK, "/XML", str(definition), "/F")),
    ]


def uninstall(job: DailyJob) -> list[SchedulerStep]:
    """The steps that unregister the task and delete its files."""
    unregister = RunCommand(("schtasks", "/Delete", "/TN", _TASK, "/F"), may_fail=True)
    return [unregister, DeleteFile(job.folder.local / _BATCH), DeleteFile(job.folder.local / _DEFINITION)]


def _batch(job: DailyJob) -> str:
    lines = ["@echo off", "chcp 65001 >nul", "setlocal DisableDelayedExpansion", 'cd /d "%USERPROFILE%"']
    lines += [f"set {batch_word(f'{name}={value}')}" for name, value in job.environment.items()]
    lines.append(
        f"{' '.join(map(batch_word, job.command))} >>{batch_word(job.log)} 2>>{batch_word(job.error_log)}"
    )
    return "".join(line + "\r\n" for line in lines)


def _definition(job: DailyJob) -> str:
    return f"""\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{DESCRIPTION}</Description></RegistrationInfo>
  <Triggers>
    <CalendarTrigger>
      <StartBoundary>2025-01-01T{HOUR:02}:00:00</StartBoundary>
      <ScheduleByDay><DaysInterval>1</DaysInterval></ScheduleByDay>
    </CalendarTrigger>
  </Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
  </Settings>
  <Actions>
    <Exec>
      <Command>%SystemRoot%\\System32\\cmd.exe</Command>
      <Arguments>/d /c .\\{_BATCH}</Arguments>
      <WorkingDirectory>{escape(str(job.folder.local))}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""
